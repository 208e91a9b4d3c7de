"""Separate roles, which share nothing but Redis."""

import shutil
import threading

from tests.support import tiny
from tests.support.faults import is_leading
from tests.support.processes import until

PROBES = tiny.batch(999, noise=120)[0]


def post_batch(server, number):
    images, labels = tiny.batch(number)
    return server.http.post("/learn", files=[("images", each) for each in images], data={"labels": labels})


def test_two_replicas_and_a_standby(make_server, redis_server):
    common = {"redis_url": redis_server.url, "lease_seconds": 2, "checkpoint_updates": 3}
    servers = [make_server(role=role, **common).launch() for role in ("api", "api", "learner", "learner")]
    first, second, *learners = (server.wait() for server in servers)
    for number in range(10):
        version = first.client.learn(*tiny.batch(number)).version
        assert second.client.predict(PROBES, min_version=version).version == version
    assert not first.data_dir.exists()
    first.client.snapshot("good", wait=True)
    good = first.client.predict(PROBES).predictions
    last_event = first.client.predictions().last_event_id
    held = first.client.predict([tiny.png(7, seed) for seed in range(4)], keep=True).predictions
    assert next(second.client.events(last_event)).data["id"] == held[0].id
    assert second.client.feedback([each.id for each in held], ["k7"] * 4, wait=True).new_classes == ["k7"]

    statuses, finished = [], threading.Event()

    def ask():
        while not finished.wait(0.02):
            statuses.extend(each.http.post("/predict", content=PROBES[0]).status_code for each in (first, second))

    asking = threading.Thread(target=ask)
    asking.start()
    try:
        leader = next(each for each in learners if is_leading(each))
        leader.kill()
        shutil.rmtree(leader.data_dir)
        restored = second.client.restore("good", wait=True)
        assert first.client.predict(PROBES, min_version=restored.version).predictions == good

        redis_server.kill()
        refused = post_batch(first, 10)
        assert (refused.status_code, refused.json()["code"]) == (503, "redis_unavailable")
        unheld = second.client.predict(PROBES, keep=True)
        assert (unheld.predictions, len(unheld.warnings)) == (good, 1)
        assert (second.client.model().accepted_version, second.http.get("/readyz").status_code) == (None, 200)
        redis_server.start()
        assert first.client.learn(*tiny.batch(10), wait=True).version == restored.version + 1
    finally:
        finished.set()
        asking.join()
    assert set(statuses) == {200}
    (gap,) = until(lambda: first.client.predictions().gaps)
    assert (gap.reason, gap.count) == ("unrecorded", len(PROBES))


def test_a_full_queue_says_429_until_a_learner_comes(make_server, redis_server):
    settings = {"redis_url": redis_server.url, "max_queued_bytes": 110_000, "wait_seconds": 0.2}
    api = make_server(role="api", **settings).launch().wait("/healthz")
    assert api.http.get("/readyz").status_code == 503
    replies = [post_batch(api, number) for number in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert replies[2].headers["Retry-After"] == "1"

    learner = make_server(role="all", **settings).launch()
    assert api.client.learn(*tiny.batch(2), wait=True).version == 3  # the client backs off, and then waits
    before = api.client.predict(PROBES).predictions
    learner.stop()
    learner.start(role="learner")  # its checkpoint moves from the disk to Redis
    until(lambda: redis_server.client.zcard("streamalign:default:checkpoints"))
    assert learner.client.predict(PROBES).predictions == before
