"""What a newer release stored is left as it is, and what is damaged is set aside."""

import json
from dataclasses import field, fields, make_dataclass
from unittest import mock

import pytest

from streamalign import storage
from streamalign.errors import StorageError
from streamalign.model.changes import Rename
from streamalign.model.state import State
from streamalign_server.errors import LogError
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.entries import Restore, TakeSnapshot
from tests.support import nodes

PREFIX = "streamalign:default:"


def higher_format(record):
    with mock.patch.object(storage, "FORMAT", storage.FORMAT + 1):
        return storage.dumps(record)


def unknown_field(record):
    names = [(each.name, object, field(metadata=each.metadata)) for each in fields(record)]
    kind = make_dataclass(type(record).__name__, [*names, ("later", int)])
    return storage.dumps(kind(*(getattr(record, name) for name, *_ in names), 1))


either_newer = pytest.mark.parametrize("newer", [higher_format, unknown_field])
either_place = pytest.mark.parametrize("role", ["all", "learner"])


@pytest.fixture
def taught(make_node):
    def teach(**settings):
        node = make_node(checkpoint_updates=2, **settings).start()
        node.send(TakeSnapshot("empty", 9))
        for label in "abcd":
            node.learn([label] * 2)
        return node

    return teach


def stored(node, redis_server):
    """All but the note of the fault."""
    keys = nodes.keys(redis_server.client)
    return {key: value for key, value in keys.items() if not key.endswith(b":meta")}, nodes.files(node.data_dir)


@either_newer
@either_place
def test_a_newer_checkpoint_stops_learning_and_stays(taught, redis_server, newer, role):
    node = taught(role=role)
    saves = node.model.store.saves
    saves.write("checkpoints", 4, newer(storage.loads(Checkpoint, saves.read("checkpoints", 4), "")))
    before = stored(node.kill(), redis_server)
    assert "upgrade StreamAlign" in node.start().model.problem
    assert not node.model.has_lease
    with pytest.raises(storage.NewerFormatError):
        node.stop().start(new_log=True)
    assert stored(node, redis_server) == before


@either_place
def test_a_damaged_checkpoint_is_set_aside(taught, redis_server, role):
    node = taught(role=role)
    saves = node.model.store.saves
    saves.write("checkpoints", 4, damaged := saves.read("checkpoints", 4)[:-1] + b"\xff")
    assert node.kill().start().counts() == dict.fromkeys("abcd", 2)
    if role == "all":
        assert (node.data_dir / "checkpoints/000000000004.damaged").read_bytes() == damaged
    else:
        assert redis_server.client.lrange(f"{PREFIX}checkpoints:4:damaged", 0, -1) == [damaged]


@either_newer
@either_place
def test_a_newer_snapshot_does_not_fail_its_restore(taught, newer, role):
    node = taught(role=role)
    saves = node.model.store.saves
    saves.write("snapshots", 1, data := newer(storage.loads(State, saves.read("snapshots", 1), "")))
    assert node.send(Restore("empty"))["status"] == "queued"
    assert ("upgrade StreamAlign" in node.model.problem, saves.read("snapshots", 1)) == (True, data)


@pytest.mark.parametrize("newer", [higher_format, unknown_field, "unknown kind"])
def test_a_newer_entry_stays_queued(taught, redis_server, newer):
    node = taught()
    change, data = Rename("a", "z"), b"" if newer == "unknown kind" else newer(Rename("a", "z"))
    with (
        mock.patch.object(storage, "dumps", return_value=data),
        mock.patch.object(Rename, "kind", "rename" if data else "split"),
    ):
        version = node.queue(change)
    assert "upgrade StreamAlign" in node.work().model.problem
    assert (node.model.log.report(version)["status"], node.model.log.is_whole(4, version)) == ("queued", True)
    with pytest.raises(LogError, match="upgrade StreamAlign"):
        node.learn(["a"])


def test_a_damaged_entry_fails_alone_and_is_kept(taught, redis_server):
    node = taught()
    with mock.patch.object(storage, "dumps", return_value=b"damaged"), mock.patch.object(node, "work"):
        node.learn(["e"])
    assert node.learn(["f"])["status"] == "applied"
    assert "damaged" in node.model.log.report(6)["error"]
    assert redis_server.client.hget(f"{PREFIX}failed_batches", 6) == b"damaged"


@either_newer
def test_a_newer_published_model_keeps_this_learner_from_leading(taught, redis_server, newer):
    node = taught(role="learner").stop()
    published = node.model.current.serving.published
    redis_server.client.set(f"{PREFIX}snapshot", newer(published))
    before = nodes.keys(redis_server.client)
    assert "upgrade StreamAlign" in node.start().model.problem
    assert nodes.keys(redis_server.client) == before


def test_a_damaged_published_model_is_made_again(taught, make_node, redis_server):
    node = taught(role="learner").stop()
    redis_server.client.set(f"{PREFIX}snapshot", b"damaged")
    api = make_node(role="api").start()
    assert "damaged" in api.model.problem
    node.start()
    assert (api.work().model.problem, api.counts()) == (None, dict.fromkeys("abcd", 2))


@pytest.mark.parametrize(
    "edit",
    [
        lambda identity: identity | {"format": storage.FORMAT + 1, "config": "of another shape"},
        lambda identity: identity | {"later": 1},
        lambda identity: identity | {"config": identity["config"] | {"later": 1}},
    ],
)
@pytest.mark.parametrize("place", ["disk", "redis"])
def test_a_newer_identity_refuses_the_start(taught, redis_server, edit, place):
    node, client = taught().stop(), redis_server.client
    if place == "redis":
        client.hset(f"{PREFIX}meta", "identity", json.dumps(edit(json.loads(client.hget(f"{PREFIX}meta", "identity")))))
    else:
        text = json.loads((node.data_dir / "model.json").read_bytes())
        (node.data_dir / "model.json").write_text(json.dumps(text | {"identity": edit(text["identity"])}))
    before = nodes.keys(client), nodes.files(node.data_dir)
    with pytest.raises(storage.NewerFormatError):
        node.start(new_log=True)
    assert (nodes.keys(client), nodes.files(node.data_dir)) == before


def test_a_running_process_stops_when_a_newer_learner_stamps_the_log(taught, make_node, redis_server):
    leader, standby = taught(role="learner"), make_node(role="learner").start()
    redis_server.client.hset(f"{PREFIX}meta", "model_id", f"{leader.model.log.model_id} in format {storage.FORMAT + 1}")
    redis_server.client.delete(f"{PREFIX}lease", f"{PREFIX}fence")
    before = nodes.keys(redis_server.client)
    for node in (leader, standby):
        assert "upgrade StreamAlign" in node.work().model.problem
        with pytest.raises(LogError, match="upgrade StreamAlign"):
            node.learn(["a"])
    assert nodes.keys(redis_server.client) == before


def test_a_damaged_identity_is_named_and_stays(taught):
    node = taught().stop()
    (node.data_dir / "model.json").write_text("{")
    with pytest.raises(StorageError, match=r"model\.json is damaged"):
        node.start()
    assert (node.data_dir / "model.json").read_text() == "{"
