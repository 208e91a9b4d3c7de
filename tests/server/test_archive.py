"""The archive agrees with the model, or a rebuild says where it does not."""

import contextlib
import shutil
import sqlite3

import pytest

from streamalign.errors import ConfigError, StorageError
from streamalign.images import to_png
from streamalign.model.changes import Delete, Erase, Merge, Relabel
from streamalign_server.store.archive.reading import Contents
from streamalign_server.store.entries import Restore, TakeSnapshot
from tests.support import nodes
from tests.support.processes import command


@pytest.fixture
def rebuild(tmp_path):
    def run(node, **options):
        shutil.rmtree(tmp_path / "rebuilt", ignore_errors=True)
        return nodes.counts(nodes.rebuilt(node.data_dir, tmp_path / "rebuilt", **options))

    return run


def test_versions_that_a_new_log_uses_again_leave_nothing_behind(make_node, rebuild):
    node = make_node(archive=True, redis_url=None).start()
    node.learn(["cat"] * 5)
    node.stop().start().learn(["dog"] * 20)
    shutil.rmtree(node.kill().data_dir / "redis")
    assert rebuild(node) == {"cat": 5, "dog": 20}  # the way to keep what the log has lost
    assert rebuild(node.start(new_log=True)) == {"cat": 5}
    node.send(TakeSnapshot("then", 9))
    assert rebuild(node) == {"cat": 5}
    node.learn(["bird"] * 3)
    assert rebuild(node) == node.counts() == {"cat": 5, "bird": 3}


def test_a_class_that_a_restore_brought_back_is_named_and_can_be_sent_again(make_node, rebuild, caplog):
    node, batch = make_node(archive=True).start(), (["cat", "dog", "dog"], ["c", "d", "e"], [1, 2, 3])
    node.learn(*batch)
    for change in (TakeSnapshot("both", 9), Delete("dog"), Restore("both")):
        node.send(change)
    with pytest.raises(ConfigError, match="'dog' has 0 of 2 samples"):
        rebuild(node)
    assert rebuild(node, allow_gaps=True) == {"cat": 1}
    assert "'dog' has 0 of 2 samples" in caplog.text
    assert node.learn(*batch)["skipped"] == [0, 1, 2]
    assert rebuild(node) == {"cat": 1, "dog": 2}


def test_corrections_past_the_retract_window_reach_the_archive(make_node, rebuild, caplog):
    node = make_node({"retract_window": 4}, archive=True).start()
    for number in range(4):
        node.learn([*"abcd"], [f"{label}{number}" for label in "abcd"])
    node.send(Erase(("a0",)))
    node.learn(["a"], ["b0"])
    node.send(Merge("c", "d"))
    node.send(Relabel(("b0",), ("e",)))
    assert node.counts() == {"a": 4, "b": 4, "d": 8, "e": 1}  # it cannot take the old evidence back
    assert rebuild(node) == {"a": 3, "b": 3, "d": 8, "e": 1}
    assert "'a' has 3 of 4 samples (1 were erased or corrected); 'b' has 3 of 4" in caplog.text


@pytest.mark.parametrize("is_read", [False, True])
def test_an_erased_image_leaves_the_archives_files(make_node, is_read):
    node = make_node(archive=True).start()
    node.learn(["a", "a", "b"], seeds=[111, 222, 333])
    traces = {seed: (to_png(nodes.images([seed])[0].numpy())[100:140], b"%d.png" % seed) for seed in (111, 222, 333)}

    def on_disk():
        data = b"".join(path.read_bytes() for path in node.data_dir.glob("archive.sqlite*"))
        return {seed for seed, parts in traces.items() if any(part in data for part in parts)}

    assert on_disk() == {111, 222, 333}
    with contextlib.closing(Contents(node.data_dir / "archive.sqlite")) if is_read else contextlib.nullcontext():
        node.send(Erase((node.solution().pages[0].ids[0],)))  # an id that the model gave
        node.send(Delete("b"))
    assert node.work() and on_disk() == {222}


def test_a_rebuild_sees_what_the_archive_missed(make_node, rebuild):
    first, second = (make_node(role="learner", archive=archive) for archive in (True, False))
    first.start().learn([*"aabbc"], [*"12345"])
    first.stop()
    second.start().learn(["a"])
    second.send(Merge("c", "b"))
    second.send(Relabel(("1",), ("b",)))
    second.stop()
    first.start().learn(["d"])
    with pytest.raises(ConfigError, match="lacks 3 versions"):
        rebuild(first)
    assert rebuild(first, allow_gaps=True) == {"a": 1, "b": 4, "d": 1}


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def spoil_a_page(path):
    with contextlib.closing(sqlite3.connect(path)) as archive:
        (page,) = archive.execute("SELECT rootpage FROM sqlite_master WHERE name = 'members'").fetchone()
    with path.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)


@pytest.mark.parametrize("harm", [cut, spoil_a_page, lambda path: path.write_bytes(b"no database" * 100)])
def test_a_damaged_archive_is_set_aside_and_fails_no_batch(make_node, rebuild, harm):
    node = make_node(archive=True).start()
    node.learn(["a"] * 30)
    harm(path := node.stop().data_dir / "archive.sqlite")
    damaged = path.read_bytes()
    with pytest.raises(StorageError, match=r"archive\.sqlite cannot be read"):
        rebuild(node)
    assert node.start().learn(["b"] * 2)["status"] == "applied"
    (aside,) = node.data_dir.glob("*.damaged")
    assert (aside.read_bytes(), str(aside) in node.model.log.position().trouble) == (damaged, True)
    assert rebuild(node, allow_gaps=True) == {"b": 2}
    aside.unlink()
    assert not node.work().model.log.position().trouble


def test_a_rebuild_can_leave_out_damaged_images(make_node, rebuild):
    node = make_node(archive=True).start()
    node.learn(["a", "a"])
    node.learn(["b"])
    with contextlib.closing(sqlite3.connect(node.stop().data_dir / "archive.sqlite")) as archive, archive:
        archive.execute("UPDATE samples SET png = substr(png, 1, 200) WHERE position = 0")
    with pytest.raises(StorageError, match="version 1 are damaged"):
        rebuild(node)
    assert rebuild(node, allow_gaps=True) == {"a": 1}


def test_a_named_model_is_rebuilt_and_its_source_stays_as_it_is(make_node, tmp_path):
    node = make_node(archive=True).start()
    node.registry.create("line", node.learning | {"region": [0, 0, 0.5, 1]}, "")
    node.learn(["a", "b", "b"], seeds=[1, 2, 3], model="line")
    (old,) = node.solution("line").pages
    before = nodes.files(node.stop().data_dir)
    with pytest.raises(ConfigError, match=r"no model named 'lime'; it has \['line'\]"):
        nodes.rebuilt(node.data_dir, tmp_path / "new", model="lime")
    with pytest.raises(ConfigError, match="cut already"):
        nodes.rebuilt(node.data_dir, tmp_path / "new", {"region": None}, model="line")
    result = command("rebuild", "--from", node.data_dir, "--model", "line", "--data-dir", tmp_path / "new")
    assert "Relearned 3 samples" in result.stdout, result.stderr
    assert nodes.files(node.data_dir) == before

    rebuilt = make_node(data_dir=tmp_path / "new", name="line").start()
    (new,) = rebuilt.solution().pages
    assert (new.ids, new.names, new.times.tolist()) == (old.ids, old.names, old.times.tolist())
    assert (new.digests.tolist(), rebuilt.model.engine.config.region) == (old.digests.tolist(), (0, 0, 0.5, 1))
