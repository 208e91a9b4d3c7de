"""Feedback, review, snapshots, exports and rebuilds, through a real server."""

import hashlib
import logging
import time
from unittest import mock

import pytest

from streamalign import Learner
from streamalign.model.changes import Delete, Relabel, Rename
from streamalign_client import ServerError
from streamalign_server.errors import NoSuchModelError
from streamalign_server.store.entries import Restore, TakeSnapshot
from tests.support import nodes, tiny
from tests.support.processes import command, until

PROBES = tiny.batch(999, noise=120)[0]


def classes(server):
    return {each.label: (each.samples, each.aliases) for each in server.client.classes()}


def test_review_feedback_and_the_bounds_on_held_images(make_server):
    known_files, strange_files = tiny.batch(50, size=48)[0], [tiny.png(7, seed) for seed in range(12)]
    server = make_server(held_bytes=sum(map(len, [*known_files, *strange_files]))).start()
    client = server.client
    for number in range(6):
        client.learn(*tiny.batch(number), wait=True)
    oldest = client.predict([tiny.png(0, 500)], keep=True).predictions[0].id
    known = client.predict(known_files, keep=True).predictions
    strangers = client.predict(strange_files, keep=True).predictions
    assert all(each.unknown for each in strangers)

    group = client.review()[0]
    ids = [image.id for image in group.images]
    assert group.suggestion is None
    assert len(set(ids) & {each.id for each in strangers}) >= 0.8 * max(len(ids), 12)
    assert server.http.get(f"/review/{known[3].id}/image").content[:4] == b"\x89PNG"
    with pytest.raises(ServerError, match=oldest) as refusal:
        client.feedback([ids[0], oldest], ["new", "k0"])
    assert [(each.index, each.code) for each in refusal.value.errors] == [(1, "expired_id")]
    assert client.feedback(ids, ["new"] * len(ids), wait=True).new_classes == ["new"]
    assert client.predict([tiny.png(7, 99)]).predictions[0].label == "new"
    assert not {image.id for each in client.review(1000) for image in each.images} & set(ids)
    assert client.feedback(ids[:2], ["new", "k0"], wait=True).corrected == [1]

    server.stop()
    id_ = server.start(held_seconds=1).client.predict([tiny.png(0)], keep=True).predictions[0].id
    until(lambda: server.http.get(f"/review/{id_}/image").status_code == 404)


def test_images_are_held_after_the_clock_steps_back(make_node):
    node = make_node(held_bytes=len(nodes.png(1)) + len(nodes.png(2)) + 100).start()
    ids = []
    for seed, step in enumerate((0, 0, -2 * 86_400)):
        with mock.patch("time.time", return_value=time.time() + step):
            ids.append(nodes.recorded(node, seed, why="asked").id)
            found = node.model.store.record.find(ids)
    assert [each is not None for each in found] == [False, True, True]


def test_a_deleted_model_is_not_taken_for_a_lost_log(make_node, caplog):
    learner, api = make_node(role="learner").start(), make_node(role="api").start()
    api.registry.create("line", api.learning, "")
    learner.work().learn(["a"], model="line")
    api.registry.delete("line")
    line = learner.hosted("line")
    line.turn()  # before it has read the list again
    with pytest.raises(NoSuchModelError):
        learner.queue(Rename("a", "b"), "line")
    assert (line.problem, [*learner.work().registry.models]) == (None, ["default"])
    assert not [each.message for each in caplog.records if each.levelno > logging.INFO]


def test_removed_classes_are_freed_beside_snapshots_replicas_and_a_relearning(make_node):
    def churn(numbers):
        for number in numbers:
            node.queue(*node.batch([f"passing {number}"]))
            node.queue(Delete(f"passing {number}"))

    node, api = make_node(role="learner").start(), make_node(role="api").start()
    churn(range(7))
    node.learn(["a", "b"], ["1", "2"])
    node.send(TakeSnapshot("before", 9))
    node.queue(node.relearn(image_size=48))
    churn([7])
    node.learn(["c"], ["3"])
    churn([8])
    node.send(Relabel(("2",), ("c",)))
    assert api.work().solution().classes.labels == node.solution().classes.labels
    assert len(node.solution().classes.labels) <= 4  # of 12
    assert api.counts() == node.kill().start().counts() == {"a": 1, "c": 2}
    node.send(Restore("before"))
    assert api.work().counts() == {"a": 1, "b": 1}


def test_snapshots_restore_and_export(make_server, tmp_path):
    server = make_server(
        {"method": "streamalign"}, snapshot_every=32, periodic_snapshots_kept=2, checkpoint_updates=4
    ).start()
    client = server.client
    for number in range(3):
        client.learn(*tiny.batch(number))
    client.snapshot("friday", wait=True)
    friday = client.predict(PROBES).predictions
    with pytest.raises(ServerError, match="exists"):
        client.snapshot("friday", wait=True)
    versions = [client.learn(*tiny.batch(number, range(8))).version for number in range(3, 8)]
    client.export("friday", tmp_path / "friday.safetensors")
    assert client.restore("friday", wait=True).version == versions[-1] + 1
    assert client.predict(PROBES).predictions == friday
    with pytest.raises(ServerError, match="before the restore") as refusal:
        client.retract(2, wait=True)
    assert refusal.value.status == 409
    assert [each.name for each in client.snapshots()] == ["friday", "auto-8", "auto-10"]

    client.delete_snapshot("friday", wait=True)
    server.kill()
    max((server.data_dir / "checkpoints").glob("*.safetensors")).unlink()  # so that the restore is replayed
    assert server.start().client.predict(PROBES).predictions == friday
    for number in range(14):
        client.learn(*tiny.batch(20 + number, size=1), wait=True)
    until(lambda: len(list((server.data_dir / "snapshots").iterdir())) == 2)

    assert not nodes.open_to_others(server.data_dir, tmp_path / "friday.safetensors")
    loaded = Learner.load(tmp_path / "friday.safetensors", device="cpu").predict(PROBES)
    assert [each.confidence for each in loaded] == pytest.approx([each.confidence for each in friday], abs=1e-4)
    copy = make_server({"method": "streamalign"}, bundle=None).start(from_export=tmp_path / "friday.safetensors")
    assert copy.client.predict(PROBES).predictions == friday
    assert copy.client.retract(copy.client.learn(*tiny.batch(9)).version, wait=True).removed == 16


def test_a_rebuild_keeps_corrections_on_another_backbone(make_server, tmp_path):
    server = make_server().start()
    client = server.client
    for number in range(3):
        client.learn(*tiny.batch(number, range(6), 12), range(12 * number, 12 * number + 12))
    client.retract(client.learn([tiny.png(1), tiny.png(2)], ["k0", "typo"]).version)
    client.erase([0, 6])
    client.learn([tiny.png(1, 1)], ["k2"], [1])
    client.snapshot("before")
    client.learn([tiny.png(9)], ["undone"])
    client.merge("k0", "k1")
    client.restore("before")
    client.rename("k0", "zero")
    client.merge("k4", "k3")
    client.learn([tiny.png(0, 77), tiny.png(4, 77), tiny.png(8)], ["k0", "k4", "late"])
    client.learn([tiny.png(3, 3)], ["k5"], [3])  # corrected into a class that then goes
    client.delete("k5", wait=True)
    expected = {"zero": (5, ["k0"]), "k1": (5, []), "k2": (7, []), "k3": (12, ["k4"]), "late": (1, [])}
    assert classes(server) == expected
    server.kill()
    server.start().stop()  # replays the whole log
    files = [file for number in range(3) for file in tiny.batch(number, range(6), 12)[0]]
    stored = [(server.data_dir / "images" / hashlib.sha256(each).hexdigest()).exists() for each in files]
    assert {number for number in range(36) if not stored[number]} == {0, 6}  # the snapshot holds the deleted class

    other = tiny.write_bundle(tmp_path / "other", "test_resnet")
    for source, target in ((server.data_dir, tmp_path / "second"), (tmp_path / "second", tmp_path / "third")):
        result = command("rebuild", "--from", source, "--bundle", other, "--data-dir", target)
        assert "Relearned 30 samples" in result.stdout, result.stderr
    rebuilt = make_server(bundle=None, data_dir=tmp_path / "third").start()
    assert classes(rebuilt) == expected
    assert rebuilt.client.model().bundle["backbone"] == str(tmp_path / "other/backbone")
    assert rebuilt.client.predict([tiny.png(0, 5)]).predictions[0].label == "zero"
    assert rebuilt.client.learn([tiny.png(2, 2)], ["k2"], [2], wait=True).skipped == [0]
