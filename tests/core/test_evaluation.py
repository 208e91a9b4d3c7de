import contextlib

import numpy as np
import pytest
import torch

from streamalign import LearningConfig
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, ordered, replay
from streamalign.evaluation.scores import Point, summarize
from streamalign.evaluation.streams import ORDERS
from streamalign.model.engine import Engine
from tests.support import tiny

CLASSES = np.repeat(np.arange(20), 50)


@pytest.mark.parametrize("order", ORDERS)
def test_an_order_is_a_seeded_permutation(order):
    first, again, other = (ORDERS[order](CLASSES, np.random.default_rng(seed)).tolist() for seed in (1, 1, 2))
    assert sorted(first) == list(range(1000))
    assert first == again != other


def test_si_blurry_keeps_half_of_the_classes_together_and_lets_the_others_stray():
    stream = CLASSES[ORDERS["si-blurry"](CLASSES, np.random.default_rng(1))]
    spans = sorted(np.ptp(np.flatnonzero(stream == each)) for each in range(20))
    assert sum(spans[:10]) < 0.7 * sum(spans[10:])


def test_the_figures_equal_a_hand_computation():
    early = Point.of(5, ["a", "a"], [("a", 0.9, False), ("a", 0.9, False)])
    late = Point.of(10, list("aabbb"), [("a", 0.9, False), ("b", 0.9, True), *[("b", 0.7, False)] * 3])
    assert summarize([early, late]) == pytest.approx(
        {
            "a_auc": 90,
            "a_last": 80,
            "balanced_accuracy": 75,
            "forgetting": 25,
            "calibration_error": (0.8 + 0.9) / 5,
            "unknown_rate": 0.2,
        }
    )


def test_a_replay_is_the_learner_and_its_second_run_needs_no_encoder(bundle, make_learner, tmp_path, monkeypatch):
    items = [(path, path.parent.name) for path in sorted(tiny.write_classes(tmp_path, count=40).rglob("*.png"))]
    engine = Engine(bundle, LearningConfig(**tiny.LEARNING), torch.device("cpu"))
    with contextlib.closing(EncodingCache(tmp_path / "cache", engine.backbone)) as cache:
        Dataset.encode(items, cache)
        monkeypatch.delattr(engine.backbone, "trunk")
        data = Dataset.encode(items, cache)
        stream, contestant, learner = ordered(data, "si-blurry", 1), EngineContestant(engine), make_learner()
        replay(contestant, stream, data, 16)
        for encoded, labels in stream.batches(16):
            learner.learn(encoded, labels)
    ours, theirs = contestant.state, learner._state
    assert (ours.audit.serial, ours.audit.mix_accuracy) == (theirs.audit.serial, theirs.audit.mix_accuracy)
    assert ours.audit.serial == 144  # on schedule, not at the stream's end
    assert torch.equal(ours.adaptation.weights["head"], theirs.adaptation.weights["head"])
