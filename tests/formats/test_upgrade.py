"""This code and the released program, each on what the other leaves behind."""

import hashlib
import signal
import time

import pytest

from streamalign.errors import ConfigError
from streamalign.images import decode
from streamalign.model.changes import Erase
from streamalign_server.errors import LogError
from streamalign_server.store.entries import Restore
from streamalign_server.store.images.places import Folder
from tests.support import nodes, tiny
from tests.support.faults import is_leading
from tests.support.processes import until

PROBES = tiny.batch(999, noise=120)[0]
PERIODIC = {"snapshot_every": 32, "periodic_snapshots_kept": 2, "checkpoint_updates": 5, "checkpoint_seconds": 600}


def teach(client):
    """A checkpoint falls at version 5, and the rest stays in the log."""
    client.learn(*tiny.batch(0))
    client.learn(*tiny.batch(1), range(16))
    client.snapshot("named")
    client.delete("k0")
    client.restore("named")
    client.learn(*tiny.batch(2))
    client.restore("auto-2")
    client.rename("k1", "one")
    client.learn(*tiny.batch(3, size=32), idempotency_key="last", wait=True)


def predicted(server, images, **query):
    """The client needs a server of its own release."""
    return server.http.post("/predict", params=query, files=[("images", each) for each in images]).json()


def seen(server):
    answers = predicted(server, PROBES)
    classes = [
        (each["label"], each["samples"], each["aliases"]) for each in server.http.get("/classes").json()["classes"]
    ]
    labels, confidences = ([each[name] for each in answers["predictions"]] for name in ("label", "confidence"))
    snapshots = [each["name"] for each in server.http.get("/snapshots").json()["snapshots"]]
    return answers["version"], classes, snapshots, labels, confidences


def assert_same(server, before):
    now = seen(server)
    assert now == (*before[:4], pytest.approx(before[4], abs=5e-3))
    assert server.client.learn(*tiny.batch(3, size=32), idempotency_key="last").duplicate


def pictures(server):
    """In the image store, as the model sees them."""
    folder = Folder(server.data_dir / "images")
    files = (folder.read(path.name) for path in (server.data_dir / "images").glob("?" * 64))
    return {decode(each, 16).tobytes() for each in files if each}  # a sweep may be under way


def pixels(number, size=16):
    return [decode(each, 16).tobytes() for each in tiny.batch(number, size=size)[0]]


def test_a_killed_release_opens_whole_and_then_refuses_the_directory(
    make_server, release, released, format_1, tmp_path
):
    server = make_server(bundle=format_1 / "bundle", archive=True, erase_seconds=0, **PERIODIC)
    server.env = released
    teach(client := server.start().client)
    held = predicted(server, [tiny.png(5)], keep=True)["predictions"][0]["id"]
    before = seen(server)
    until(lambda: list((server.data_dir / "checkpoints").glob("*.safetensors")))
    server.kill()
    until(lambda: not (server.data_dir / "redis/redis.sock").exists())
    files = nodes.files(server.data_dir)
    assert [path.stem[-2:] for path in (server.data_dir / "checkpoints").iterdir()] == ["05"]
    with pytest.raises(ConfigError, match="'k0' has 8 of 16"):  # its delete took them for good
        nodes.rebuilt(server.data_dir, tmp_path / "before")
    expected = nodes.counts(nodes.rebuilt(server.data_dir, tmp_path / "before", allow_gaps=True))
    assert (expected, nodes.files(server.data_dir)) == ({"k0": 8, "one": 16, "k2": 16, "k3": 16}, files)

    server.env = {}
    assert nodes.open_to_others(server.data_dir)
    server.start(snapshot_every=1000, archive=None)
    assert not nodes.open_to_others(server.data_dir)
    assert_same(server, before)
    until(lambda: not (server.data_dir / "archive.sqlite").exists())
    archived = {each for number in (0, 1) for row, each in enumerate(pixels(number)) if row % 4}
    assert pictures(server) >= {*archived, *pixels(3, 32), decode(tiny.png(5), 16).tobytes()}
    assert (client.model().images.keep, client.model().images.lacking) == ("files", 8)
    assert client.feedback([held], ["k5"], wait=True).new_classes == ["k5"]
    sample = client.samples(version=1, label="k2").samples[1]  # it came without an id
    assert client.sample_image(sample.id, full=True)[:4] == b"\x89PNG"
    client.erase([sample.id], wait=True)
    until(lambda: pixels(0)[10] not in pictures(server))
    client.restore("auto-9", wait=True)
    assert len(client.learn(*tiny.batch(1), range(16), wait=True).skipped) == 16  # which brings their files
    client.relearn({"method": "memory"}, allow_gaps=True)
    until(lambda: not client.model().relearning)
    assert {each.label: each.samples for each in client.classes()} == {"k0": 12, "one": 16, "k2": 15, "k3": 16}
    server.stop()

    files, server.env = nodes.files(server.data_dir), released
    assert f"has format 3, and this release reads up to {release}" in server.refusal()
    assert nodes.files(server.data_dir) == files


@pytest.mark.parametrize("release", [2], indirect=True)
def test_a_directory_without_an_archive_keeps_its_thumbnails_and_its_choice(make_server, released, format_1):
    server = make_server(bundle=format_1 / "bundle", erase_seconds=0, **PERIODIC)
    server.env = released
    teach(client := server.start().client)
    samples = client.samples(label="k2").samples
    before = [decode(client.sample_image(each.id), 16).astype(int) for each in samples]
    server.kill()
    server.env = {}
    server.start()
    after = [decode(client.sample_image(each.id), 16) for each in samples]
    assert max(abs(old - new).mean() for old, new in zip(before, after, strict=True)) < 2
    assert len(client.learn(*tiny.batch(0), wait=True).skipped) == 16  # they are known by their pixels
    client.learn([file := tiny.png(6)], ["k6"], ["new"], wait=True)
    assert (client.model().images.keep, client.sample_image("new")[:2]) == ("thumbnails", b"\xff\xd8")
    until(lambda: hashlib.sha256(file).hexdigest() not in nodes.files(server.data_dir).values())


def test_running_releases_stop_when_a_new_learner_takes_over(make_server, make_node, released, format_1, redis_server):
    common = {"bundle": format_1 / "bundle", "redis_url": redis_server.url, "lease_seconds": 2, **PERIODIC}
    old = [make_server(role=role, **common) for role in ("api", "learner", "learner")]
    for server in old:
        server.env = released
        server.launch()
    api, *learners = (server.wait() for server in old)
    teach(api.client)
    before = seen(api)
    new_api = make_node({"method": "guarded"}, role="api", bundle=format_1 / "bundle").start()
    assert [*new_api.counts().items()] == [each[:2] for each in before[1]]
    with pytest.raises(LogError, match="until a learner of this release leads it"):
        new_api.send(Erase(("1",)))
    leader, standby = sorted(learners, key=is_leading, reverse=True)
    standby.process.send_signal(signal.SIGSTOP)  # so that the new one wins the race
    leader.kill()
    leader.env = {}
    leader.start()
    until(lambda: is_leading(leader))
    standby.process.send_signal(signal.SIGCONT)
    assert_same(leader, before)
    assert leader.client.wait(new_api.send(Restore("auto-9"))["version"]).status == "applied"
    leader.client.create_model("line-2")
    assert leader.stop() == 0

    keys, files = nodes.keys(redis_server.client), nodes.files(standby.data_dir)
    refused = api.http.post("/learn", files=[("images", tiny.png(0))], data={"labels": ["k0"]})
    assert (refused.status_code, "in format 3" in refused.text) == (503, True)
    assert predicted(api, PROBES)["version"] == before[0]
    standby.wait("/healthz")  # if it has died, this gives its status and its output
    until(lambda: "in format 3" in standby.http.get("/model").text)
    time.sleep(1.5)  # the lease is free, and it tries each second
    assert not redis_server.client.exists("streamalign:default:lease")
    standby.stop()
    api.stop()
    assert "format 3" in standby.refusal()  # the releases word it differently
    assert "has format 3" in api.refusal(role="learner")  # with an empty data directory
    assert (nodes.keys(redis_server.client), nodes.files(standby.data_dir)) == (keys, files)
