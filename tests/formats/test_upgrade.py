"""This code and the released program, each on what the other leaves behind."""

import contextlib
import signal
import sqlite3
import time

import pytest

from streamalign.images import decode
from streamalign.model.changes import Erase
from streamalign_server.errors import LogError
from streamalign_server.store.entries import Restore
from tests.support import nodes, tiny
from tests.support.faults import is_leading
from tests.support.processes import until

PROBES = tiny.batch(999, noise=120)[0]
PERIODIC = {"snapshot_every": 32, "periodic_snapshots_kept": 2, "checkpoint_updates": 5}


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


def seen(client):
    answers = client.predict(PROBES)
    classes = [(each.label, each.samples, each.aliases) for each in client.classes()]
    labels = [each.label for each in answers.predictions]
    confidences = [each.confidence for each in answers.predictions]
    return answers.version, classes, [each.name for each in client.snapshots()], labels, confidences


def assert_same(client, before):
    now = seen(client)
    assert now == (*before[:4], pytest.approx(before[4], abs=5e-3))
    assert client.learn(*tiny.batch(3, size=32), idempotency_key="last").duplicate


def archived(data_dir):
    with contextlib.closing(sqlite3.connect(data_dir / "archive.sqlite")) as archive:
        return {decode(png, 16).tobytes() for (png,) in archive.execute("SELECT png FROM samples")}


def test_a_killed_release_opens_whole_and_then_refuses_the_directory(make_server, released, format_1, tmp_path):
    server = make_server(bundle=format_1 / "bundle", archive=True, **PERIODIC)
    server.env = released
    teach(server.start().client)
    before = seen(server.client)
    server.kill()
    images, files = archived(server.data_dir), nodes.files(server.data_dir)
    assert [path.stem[-2:] for path in (server.data_dir / "checkpoints").iterdir()] == ["05"]
    expected = nodes.counts(nodes.rebuilt(server.data_dir, tmp_path / "before"))
    assert (expected, nodes.files(server.data_dir)) == ({"k0": 8, "one": 16, "k2": 16, "k3": 16}, files)

    server.env = {}
    client = server.start(snapshot_every=7).client
    assert_same(client, before)
    assert archived(server.data_dir) == images
    sample = client.samples(version=1, label="k2").samples[1]  # it came without an id
    client.erase([sample.id], wait=True)
    assert images - archived(server.data_dir) == {decode(tiny.batch(0)[0][10], 16).tobytes()}
    client.restore("auto-9", wait=True)
    server.stop()
    assert nodes.counts(nodes.rebuilt(server.data_dir, tmp_path / "after", allow_gaps=True))["k2"] == 15

    files, server.env = nodes.files(server.data_dir), released
    assert "has format 2, and this release reads up to 1" in server.refusal()
    assert nodes.files(server.data_dir) == files


def test_running_releases_stop_when_a_new_learner_takes_over(make_server, make_node, released, format_1, redis_server):
    common = {"bundle": format_1 / "bundle", "redis_url": redis_server.url, "lease_seconds": 2, **PERIODIC}
    old = [make_server(role=role, **common) for role in ("api", "learner", "learner")]
    for server in old:
        server.env = released
        server.launch()
    api, *learners = (server.wait() for server in old)
    teach(api.client)
    before = seen(api.client)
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
    assert_same(leader.client, before)
    assert leader.client.wait(new_api.send(Restore("auto-9"))["version"]).status == "applied"
    leader.client.create_model("line-2")
    assert leader.stop() == 0

    keys, files = nodes.keys(redis_server.client), nodes.files(standby.data_dir)
    refused = api.http.post("/learn", files=[("images", tiny.png(0))], data={"labels": ["k0"]})
    assert (refused.status_code, "in format 2" in refused.text) == (503, True)
    assert api.client.predict(PROBES).version == before[0]
    standby.wait("/healthz")  # if it has died, this gives its status and its output
    until(lambda: "in format 2" in " ".join(standby.client.model().problems))
    time.sleep(1.5)  # the lease is free, and it tries each second
    assert not redis_server.client.exists("streamalign:default:lease")
    standby.stop()
    api.stop()
    assert "in format 2" in standby.refusal()
    assert "has format 2" in api.refusal(role="learner")  # with an empty data directory
    assert (nodes.keys(redis_server.client), nodes.files(standby.data_dir)) == (keys, files)
