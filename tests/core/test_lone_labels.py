"""Small batches wait for an anchor before the whole memory is solved again."""

from unittest import mock

import pytest
import torch

from streamalign import Encoded, Learner
from streamalign.memory.solved import Memory


def features(count, seed, shift=0.0):
    """Two classes, in turn, that overlap."""
    noise = torch.randn(count, 64, generator=torch.Generator().manual_seed(seed))
    return Encoded(torch.empty(count, 0), noise + shift + 0.2 * (torch.arange(count) % 2)[:, None])


def confidences(learner):
    return [min(each.top, key=lambda at: at.label).confidence for each in learner.predict(features(20, 999))]


@pytest.fixture
def start(make_learner):
    def started():
        learner = make_learner(method="memory")
        learner.learn(features(600, 0), ["a", "b"] * 300)
        return learner

    return started


def test_each_label_counts_at_once_and_few_solve_the_memory(start):
    learner, seen = start(), []
    with mock.patch.object(Memory, "solve", wraps=Memory.solve) as solve:
        for seed in range(1, 33):
            learner.learn(features(1, seed), ["a"])
            seen.append(confidences(learner)[0])
    assert (len(set(seen)), solve.call_count, learner._state.ledger.late) == (32, 2, 24)

    whole = start()
    whole.learn(
        Encoded(torch.empty(32, 0), torch.cat([features(1, seed).features for seed in range(1, 33)])), ["a"] * 32
    )
    assert confidences(learner) == pytest.approx(confidences(whole), abs=0.05)


@pytest.mark.parametrize("mistake", [2, 20, 29])
def test_a_retract_and_a_reload_stay_exact_among_late_labels(start, mistake, tmp_path):
    learner, clean = start(), start()
    for seed in range(1, 30):
        if seed == mistake:
            wrong = learner.learn(features(3, 77, shift=2), ["a", "a", "typo"]).version
        for each in (learner, clean):
            each.learn(features(1, seed), ["a"])
    learner.retract(wrong)
    assert confidences(learner) == pytest.approx(confidences(clean), abs=1e-4)
    clean.save(tmp_path / "model")
    assert confidences(Learner.load(tmp_path / "model", device="cpu")) == confidences(clean)
