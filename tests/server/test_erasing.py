"""A correction is final, and an erase leaves nothing."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import redis
import torch

from streamalign import Learner
from streamalign.images import decode
from streamalign.marks import check_marks
from streamalign.memory.sample_ids import key_of
from streamalign.model.changes import Erase, Mark, Relabel, Retract
from streamalign_client import ServerError
from streamalign_server.store.entries import TakeSnapshot
from tests.support import nodes, tiny
from tests.support.processes import until


@pytest.mark.parametrize("role", ["all", "learner"])
def test_nothing_in_any_file_or_key_gives_an_erased_image(
    make_server, make_learner, redis_server, tmp_path_factory, role
):
    short = tmp_path_factory.mktemp("d")  # under a long path, Redis's socket lies elsewhere
    url = redis_server.url if role == "learner" else None
    server = make_server(role=role, redis_url=url, checkpoint_updates=2, data_dir=short)
    client, secret, name = server.start(erase_seconds=0, max_classes=5).client, tiny.png(1, 4242), "Jane Roe.png"
    if role == "all":
        store, folders = redis.Redis(unix_socket_path=str(server.data_dir / "redis/redis.sock")), [server.data_dir]
    else:
        store, folders = redis_server.client, [server.data_dir, Path(redis_server.client.config_get("dir")["dir"])]
    encoded = make_learner().encode([secret])
    traces = {
        "bytes": secret[100:200],
        "pixels": decode(secret, tiny.SIZE).tobytes()[:96],
        "trunk output": encoded.hidden[0].numpy().tobytes()[:64],
        "features": encoded.features[0].numpy().tobytes()[:64],
        "colours": encoded.colours[0].numpy().tobytes(),
        "name": name.encode(),
    }

    def found():
        try:
            files = [path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()]
        except FileNotFoundError:  # it was replaced meanwhile
            return found()
        return {kind for kind, trace in traces.items() for data in (*files, *nodes.contents(store)) if trace in data}

    client.learn(*tiny.batch(0), wait=True)
    held = client.predict([secret], keep=True, names=[name]).predictions[0].id
    client.learn([secret], ["k1"], names=[name])
    client.snapshot("with")
    server.stop()
    server.start(erase_seconds=0, max_classes=5)
    client.learn(*tiny.batch(1), wait=True)
    (sample,) = client.samples(version=2).samples
    assert found() == traces.keys() - {"pixels"}

    client.erase([sample.id], wait=True)
    until(lambda: not found())
    client.restore("with", wait=True)
    assert (client.model().samples, found()) == (16, set())
    assert [(each.kind, each.undone) for each in client.updates(limit=3)[1:]] == [
        ("erase", None),
        ("learn", "restored"),
    ]
    shown = (server.http.get(path).text for path in ("/updates", "/predictions", "/events?after=0&follow=false"))
    assert name not in "".join(shown) + server.output
    with pytest.raises(ServerError, match=held):
        client.feedback([held], ["k1"])
    store.close()


def test_a_retry_does_not_bring_an_erased_image_back(make_node):
    node = make_node(erase_seconds=0).start()
    node.learn(["a"], ["secret"], [1])
    entry, *others = node.batch(["a", "b"], seeds=[1, 2])
    failed = node.send(replace(entry, max_classes=1), *others)["version"]
    node.send(Erase(("secret",)))
    node.send(replace(node.model.log.failed_batches()[failed], max_classes=None))
    assert (node.counts(), node.stored()) == ({"b": 1}, {nodes.digest(2)})


def test_corrections_hold_against_the_same_files_until_again(make_node):
    node, batch = make_node().start(), (["a", "a", "b"], ["x", "y", "z"], [1, 2, 3])
    node.learn(*batch)
    node.send(Retract(node.learn(["c"], seeds=[4])["version"]))
    node.send(Erase(("x",)))
    node.send(Relabel(("y",), ("b",)))
    assert node.start().learn(*batch)["withheld"] == [0, 1]
    assert node.learn([*"aabc"], seeds=[1, 2, 3, 4])["withheld"] == [0, 1, 3]
    assert node.counts() == {"b": 2}
    assert node.learn(["d"], seeds=[2])["corrected"] == [0]  # it was moved
    node.learn(*batch, again=True)
    assert node.counts() == {"a": 2, "b": 1}


def test_past_the_retract_window_a_correction_uses_the_kept_image(make_node):
    late, never = make_node({"retract_window": 4}).start(), make_node({"retract_window": 4}, name="never").start()
    late.learn([*"aabb"], [*"wxyz"], [1, 2, 3, 4])
    never.learn([*"bab"], [*"xyz"], [2, 3, 4])
    for node in (late, never):
        for first in (10, 20, 30):
            node.learn([*"abab"], seeds=range(first, first + 4))
    reports = [late.send(Erase(("w",))), late.send(Relabel(("x",), ("b",))), late.learn(["a"], ["y"], [3])]
    assert [each["warnings"] for each in reports] == [[], [], []]
    assert late.start().counts() == never.counts()
    ours, theirs = (each.model.writer._current.state for each in (late, never))
    rows = [[state.classes.ids[label] for label in "ab"] for state in (ours, theirs)]
    # The sums are in float64, but the features are fp32, and were encoded in other batches.
    torch.testing.assert_close(ours.ledger.total.means[rows[0]].float(), theirs.ledger.total.means[rows[1]].float())
    torch.testing.assert_close(ours.ledger.total.scatter, theirs.ledger.total.scatter, rtol=0, atol=1e-4)


def test_one_file_is_one_sample_by_any_route_and_through_any_replica(make_server, redis_server, tmp_path):
    common = {"redis_url": redis_server.url}
    first, second = (make_server(role=role, **common).start().client for role in ("learner", "api"))
    first.learn(*tiny.batch(0), wait=True)
    files = [tiny.png(0, seed) for seed in range(100, 104)]
    held = [each.id for each in second.predict(files, keep=True, min_version=1).predictions]
    with ThreadPoolExecutor(2) as pool:
        # Two people label one image, and each is told the truth.
        asked = [
            pool.submit(client.feedback, held[:1], [label], only_new=True, wait=True)
            for client, label in ((first, "k0"), (second, "k1"))
        ]
        (winner,) = [label for each, label in zip(asked, ("k0", "k1"), strict=True) if not each.exception()]
        assert [each.exception().status for each in asked if each.exception()] == [409]
        labels = [winner, "k0", "k0", "k0"]
        reports = [*pool.map(lambda client: client.learn(files, labels, wait=True), (first, second))]
    assert sorted(len(each.skipped) for each in reports) == [1, 4]
    assert second.feedback(held, labels, wait=True).skipped == [0, 1, 2, 3]
    assert second.erase(held, wait=True).removed == 4
    assert second.learn(files[:1] * 2, ["k2", "k2"], ["left", "right"], wait=True).skipped == []

    first.snapshot("now", wait=True)
    first.export("now", tmp_path / "export")
    learner = Learner.load(tmp_path / "export", device="cpu")
    assert (sum(learner.classes.values()), learner.learn(files[1:2], ["k0"]).withheld) == (18, (0,))


def test_a_thumbnail_past_the_retract_window_goes_though_a_snapshot_had_it(make_node):
    node = make_node({"retract_window": 4}, erase_seconds=0, checkpoint_updates=1)
    node.start(archive=False, thumbnails=True).learn(["a"], ["secret"], [1])
    thumbnail = node.stop().stored() - {nodes.digest(1)}
    for first in (10, 20, 30):
        node.start(archive=True).learn([*"abab"], seeds=range(first, first + 4))
    node.send(TakeSnapshot("with", 9))
    assert len(thumbnail & node.stored()) == 1
    node.send(Erase(("secret",)))
    assert not thumbnail & node.stored()


def test_an_erase_names_the_samples_that_keep_its_file(make_node):
    node = make_node(erase_seconds=0).start()
    entry, *others = node.batch([*"abb"], ["face", "hat", "other"], [1, 1, 2])
    crops = ((0, 0, 0.5, 1), (0.5, 0, 1, 1), None)
    images = tuple(replace(image, crop=crop) for image, crop in zip(entry.images, crops, strict=True))
    node.send(replace(entry, images=images, files=[each.file for each in images]), *others)
    (warning,) = node.send(Erase(("face",)))["warnings"]
    assert (warning.endswith("erase them too: 'hat'"), nodes.digest(1) in node.stored()) == (True, True)
    assert (node.send(Erase(("hat",)))["warnings"], node.stored()) == ([], {nodes.digest(2)})


def test_a_deleted_models_pictures_leave_the_file_of_redis(make_node, redis_server):
    def has_picture():
        files = Path(redis_server.client.config_get("dir")["dir"]).rglob("*.aof")
        with contextlib.suppress(FileNotFoundError):
            return any(nodes.png(1) in path.read_bytes() for path in files)
        return True  # Redis is removing its old files

    node = make_node(role="learner").start()
    node.registry.create("line", node.learning, "")
    node.learn(["a"], seeds=[1], model="line")
    assert has_picture()
    node.registry.delete("line")
    until(lambda: node.work() and not has_picture(), 20)


def test_a_late_correction_spares_another_old_sample_that_was_marked(make_node, monkeypatch):
    def gallery():
        state = node.model.writer._current.state
        return {each.key: state.classes.label(each.class_id) for each in state.gallery}

    monkeypatch.setattr("streamalign.inspection.gallery._MOST_DEFECTS", 2)
    node = make_node({"good": ("good",), "retract_window": 4}, erase_seconds=0).start()
    node.learn(["dent"] * 4, ["marked", "harmless", "secret", "other"], [1, 2, 3, 4])
    node.learn(["dent"] * 4, seeds=range(10, 14))
    assert key_of("marked") not in gallery()
    node.send(Mark(("marked",), check_marks([[{"box": [0, 0, 0.5, 0.5]}]], 1)))
    for change in (Relabel(("harmless",), ("good",)), Erase(("secret",))):
        assert (node.send(change)["status"], gallery()[key_of("marked")]) == ("applied", "dent")
    node.send(Erase(("marked",)))
    assert (key_of("marked") in gallery(), node.model.writer._current.state.marks.by_key) == (False, {})
