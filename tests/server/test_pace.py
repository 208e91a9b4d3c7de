"""What the writer does to keep pace changes no result."""

import threading
from unittest import mock

import torch

from streamalign.adaptation import guard
from streamalign_server.store import checkpoints
from streamalign_server.store.entries import Learn
from streamalign_server.writer import reading
from tests.support.nodes import counts, images

LABELS = ["a", "b", "c"]


def queue(node, batches):
    for number in range(batches):
        node.queue(*node.batch(LABELS, seeds=range(3 * number, 3 * number + 3)))


def features(node):
    return torch.cat([page.features for page in node.solution().pages])


def test_queued_batches_share_a_trunk_pass_and_keep_their_own_rows(make_node, tmp_path):
    plain, sharing = make_node().start(), make_node(name="other").start()
    for node in (plain, sharing):
        queue(node, 6)
    with (
        mock.patch.object(reading, "shares_passes", return_value=True),
        mock.patch.object(sharing.model.engine, "encode", wraps=sharing.model.engine.encode) as encode,
    ):
        sharing.model.turn()
        reading._ahead.submit(int).result()
        sharing.work()
    sizes = [len(call.args[0]) for call in encode.call_args_list]
    assert (sum(sizes), len(sizes) <= 2) == (18, True)
    assert torch.allclose(features(sharing), features(plain.work()), atol=1e-2)
    assert counts(sharing.stop().rebuilt(tmp_path / "rebuilt")) == dict.fromkeys(LABELS, 6)


def test_a_checkpoint_that_fails_beside_a_backlog_is_named_and_made_again(make_node):
    node = make_node(checkpoint_updates=2).start()
    queue(node, 8)
    with mock.patch.object(checkpoints, "save", side_effect=OSError("No space left")):
        assert "No space left" in node.work().work().model.problem
    assert (node.work().model.problem, node.model.store.disk.versions("checkpoints")[-1] >= 7) == (None, True)
    assert node.start().counts() == dict.fromkeys(LABELS, 8)


def test_a_slow_checkpoint_holds_up_no_model(make_node):
    node, save, free = make_node(checkpoint_updates=2).start(), checkpoints.save, threading.Event()
    other = node.registry.create("other", node.learning, "")
    node.learn(["a"])
    with mock.patch.object(checkpoints, "save", lambda *arguments: free.wait(20) and save(*arguments)):
        for model in (node.model, other, node.model):
            model.log.append(Learn(images([1]), ["a"]), None, 1 << 30)
            model.turn()
        served, saved = [each.current.version for each in (node.model, other)], node.model.store.disk.versions
        assert (served, saved("checkpoints")) == ([3, 1], [])
        free.set()
        node.work()
    assert (saved("checkpoints"), node.model.problem) == ([2], None)


def test_a_lone_label_sends_a_replica_only_what_changed(make_node, redis_server, monkeypatch):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.05, "adapted": 1.0, "neighbours": 0.5})
    learner, replica = (
        make_node({"method": "guarded", "step_size": 999}, role=role, redis_url=redis_server.url).start()
        for role in ("learner", "api")
    )
    for _ in range(3):
        learner.learn(LABELS * 86)
    learner.learn(["a"])
    key = learner.model.log.key("parts")
    before = redis_server.client.hgetall(key)
    learner.learn(["b"])
    fresh = [data for name, data in redis_server.client.hgetall(key).items() if name not in before]
    assert sum(map(len, fresh)) < 0.02 * sum(map(len, before.values()))

    probes = learner.model.engine.encode(images(range(5)))
    ours, theirs = (node.work().model.current.serving.predictor.predict(probes, 3) for node in (learner, replica))
    assert "late" in replica.solution().views["neighbours"]
    assert ours == theirs
