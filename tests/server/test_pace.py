"""What the writer does to keep pace changes no result."""

import threading
from unittest import mock

import pytest
import torch

from streamalign import storage
from streamalign.adaptation import guard
from streamalign.model.changes import Retract
from streamalign.model.methods import Method
from streamalign_server.store import checkpoints
from streamalign_server.store.entries import Learn
from streamalign_server.writer import overlap, reading, writer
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


def content(state):
    return storage._flatten(state, "", lambda tensor, _: tensor.numpy().tobytes())


@pytest.fixture
def overlapping(monkeypatch):
    """As beside a GPU, with a solve due after every update."""
    monkeypatch.setattr(overlap, "pays", lambda _: True)
    monkeypatch.setattr(writer, "_PUBLISH_SECONDS", 0)
    monkeypatch.setattr(writer, "_PUBLISH_SHARE", 1e9)


def test_updates_go_on_beside_an_audit_and_a_solve_and_give_the_same_model(make_node, overlapping):
    learning, free = {"method": "guarded", "audit_every": 32}, threading.Event()
    plain, node = (make_node(learning, name=name, checkpoint_seconds=1e6).start() for name in ("plain", "other"))
    first = plain.batch(LABELS * 44)
    later = [plain.batch(LABELS * 6, seeds=range(500 + 18 * at, 518 + 18 * at)) for at in range(6)]
    backlog = [*later[:4], (Retract(3),), *later[4:]]
    for each in (first, *backlog):
        plain.send(*each)  # each is the last, so none overlaps

    node.send(*first)
    for each in backlog:
        node.queue(*each)
    overlap._thread.submit(free.wait, 60)
    for _ in range(3):
        node.model.turn()
    held_up = node.model.writer._current.state
    assert (held_up.version, held_up.auditing.done(), node.model.current.version) == (4, False, 1)
    free.set()
    overlap._thread.submit(int).result()
    assert content(storage.loads(type(held_up), storage.dumps(held_up), "")) == content(held_up.finished())
    node.model.writer._settle()
    assert [node.model.log.report(version)["status"] for version in (2, 3)] == ["applied", "queued"]
    assert node.model.current.version == 2
    ours, theirs = (each.work().model.writer._current.state for each in (node, plain))
    assert content(ours) == content(theirs)


def test_an_audit_that_fails_beside_later_updates_is_held_against_its_own_batch(make_node, overlapping):
    node, revise = make_node({"method": "guarded", "audit_every": 32}).start(), Method.revise
    node.learn(LABELS * 44)
    for size in (2, 10, 1, 1):
        node.queue(*node.batch(LABELS * size))

    def failing(method, state):
        return 1 / 0 if state.version == 3 else revise(method, state)

    with mock.patch.object(Method, "revise", failing):
        assert "starting again" in node.work().model.problem
        node.start()
    statuses = [node.model.log.report(version)["status"] for version in range(2, 6)]
    assert (statuses, node.counts()) == (["applied", "failed", "applied", "applied"], dict.fromkeys(LABELS, 48))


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
    learning = {"method": "guarded", "step_size": 999, "colour": False}  # each label changes that view's 26 KB
    learner, replica = (
        make_node(learning, role=role, redis_url=redis_server.url).start() for role in ("learner", "api")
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
