"""A log that is lost or damaged is named, and --new-log goes on from what is left."""

import shutil

import pytest

from streamalign.errors import StorageError
from streamalign.model.changes import Rename
from streamalign_server.errors import LogError
from streamalign_server.store.entries import Restore, TakeSnapshot
from streamalign_server.store.tickets import Ticket

PREFIX = "streamalign:default:"


def teach(node, labels, model=None):
    return [node.learn([label], model=model)["version"] for label in labels]


def append_only_file(node):
    return max((node.data_dir / "redis").rglob("*.aof"), key=lambda path: path.stat().st_size)


def test_a_file_that_was_cut_is_noticed_and_the_rest_of_it_is_kept(make_node):
    node = make_node(redis_url=None).start()
    teach(node, "abc")
    size = (path := append_only_file(node)).stat().st_size
    teach(node, "de")
    node.kill()
    path.write_bytes(path.read_bytes()[: size + 1000])
    with pytest.raises(LogError, match="ends at version 3 but had reached 5: Redis lost acknowledged writes"):
        node.start()
    assert teach(node.start(new_log=True), "f") == [4]
    assert [*node.kill().start().counts()] == [*"abcf"]


def test_a_corrupt_file_is_set_aside(make_node):
    node = make_node(redis_url=None, checkpoint_updates=2).start()
    node.registry.create("line", node.learning, "")
    teach(node, "abc")
    teach(node, "xy", "line")
    path = append_only_file(node.kill())
    path.write_bytes(corrupt := path.read_bytes().replace(b"*", b"?", 3))
    with pytest.raises(StorageError, match="pass --new-log once to set them aside"):
        node.start()
    node.start(new_log=True)
    assert ([*node.counts()], [*node.counts("line")], teach(node, "d")) == ([*"ab"], [*"xy"], [3])
    assert [each.read_bytes() for each in node.data_dir.glob(f"redis.*.damaged/**/{path.name}")] == [corrupt]


def test_a_new_log_begins_at_a_checkpoint_that_can_be_read(make_node, redis_server):
    node = make_node(checkpoint_updates=2).start()
    teach(node, "abcd")
    max((node.kill().data_dir / "checkpoints").iterdir()).write_bytes(b"damaged")
    redis_server.client.flushall()
    assert teach(node.start(new_log=True), "e") == [3]
    assert [*node.kill().start().counts()] == [*"abe"]


def test_a_new_log_does_not_start_from_nothing_when_no_checkpoint_can_be_read(make_node):
    node = make_node(redis_url=None, checkpoint_updates=1).start()
    teach(node, "abcde")
    for path in (node.stop().data_dir / "checkpoints").iterdir():
        path.write_bytes(b"damaged")
    assert "gap" in node.start().model.problem
    with pytest.raises(LogError, match="restore a backup"):
        node.stop().start(new_log=True)


@pytest.mark.parametrize("role", ["all", "learner"])
def test_a_new_log_takes_nothing_over_from_the_lost_one(make_node, redis_server, role):
    node, ticket = make_node(checkpoint_updates=3, role=role).start(), Ticket.of("key", "content")
    node.registry.create("line", node.learning, "")
    teach(node, "xyzw", "line")
    teach(node, "ab")
    node.send(TakeSnapshot("kept", 9))
    node.model.log.append(Rename("missing", "z"), ticket, 1 << 30)
    teach(node, "c")
    redis_server.client.delete(node.model.log.key("meta"), node.hosted("line").log.key("meta"))
    with pytest.raises(LogError, match="pass --new-log once"):
        node.kill().start()
    log = node.start(new_log=True).model.log
    assert (log.find(ticket), log.reports("failed", 9, 99), log.report(5)) == (None, [], None)
    assert (teach(node, "d"), teach(node, "v", "line")) == ([4], [4])
    assert ([*node.counts()], [*node.counts("line")]) == ([*"abd"], [*"xyzv"])
    assert node.send(Restore("kept"))["status"] == "applied"
    assert redis_server.client.xlen(f"{PREFIX}log:lost") == 5


def test_a_whole_log_is_kept_though_new_log_was_left_on(make_node):
    node = make_node(checkpoint_updates=2, new_log=True).start()
    teach(node, "abc")
    assert [*node.kill().start().counts()] == [*"abc"]


def test_no_archive_stays_in_force_with_a_new_log(make_node, redis_server):
    node = make_node().start().stop().start(archive=False).stop().start().stop()
    redis_server.client.flushall()
    assert node.start(new_log=True).model.log.note("keep") == "nothing"


def test_a_foreign_log_is_named(make_node, redis_server):
    node = make_node().start()
    teach(node, "abc")
    redis_server.client.flushall()
    assert "flushed" in node.work().model.problem
    make_node().start().stop()
    with pytest.raises(LogError, match="belongs to model"):
        node.kill().start(new_log=True)
    assert teach(node.start(new_log=True, name="second"), "d") == [4]


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_gap_stops_learning_and_has_a_way_out(make_node, is_embedded):
    node = make_node(**{"redis_url": None} if is_embedded else {}).start()
    teach(node, "abcd")
    node.registry.client.xdel(f"{PREFIX}log", "3-0")
    assert "gap: versions 3 to 3" in node.kill().start().model.problem
    assert node.model.current.version == (2 if is_embedded else 4)  # what was published last still answers
    with pytest.raises(LogError, match="gap"):
        teach(node, "e")
    if not is_embedded:
        with pytest.raises(LogError, match="give --new-log a new --name"):
            node.kill().start(new_log=True)
    assert teach(node.kill().start(new_log=True, name="default" if is_embedded else "second"), "e") == [3]


def test_entries_that_replace_lost_ones_are_not_learned_on_top_of_them(make_node, redis_server, tmp_path):
    node = make_node(checkpoint_updates=2).start()
    teach(node, "a")
    redis_server.kill()
    shutil.copytree(tmp_path / "redis", tmp_path / "earlier")
    redis_server.start()
    teach(node, "b")
    redis_server.kill()
    shutil.copytree(tmp_path / "earlier", tmp_path / "redis", dirs_exist_ok=True)
    redis_server.start()
    api = make_node(role="api").start()
    teach(api, "xy")  # it never knew of b
    assert "version 2 in the log is not the one that was learned" in node.work().model.problem
    assert [*node.kill().start().counts()] == [*"axy"]
