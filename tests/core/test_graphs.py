"""The GPU's lane, against a recording stand-in. It shows the logic, and nothing about CUDA itself."""

import numpy as np
import pytest
import torch

from streamalign.adaptation import guard
from streamalign.adaptation.records import Weighting
from streamalign.encoder.graphs import Graphed
from streamalign.model.lane import CudaLane, Lane
from tests.support import cuda, tiny

PIXELS = torch.from_numpy(np.stack([tiny.pixels(row % 4, 900 + row, noise=90) for row in range(7)]))


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: Weighting(0.05, 1.0, 0.5))
    return cuda.install(monkeypatch)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert torch.allclose(found[name].float(), value.float(), atol=5e-3), name


@pytest.mark.parametrize(
    "config",
    [
        {"method": "memory"},
        *({"method": "streamalign", "adapter": adapter} for adapter in ("lora", "full", "dualprompt")),
        {"method": "streamalign", "head": "linear"},
        {"method": "guarded"},
        {"good": ["k0"], "region": (0.1, 0.1, 0.9, 0.9)},
    ],
    ids=str,
)
def test_new_weights_and_a_new_class_go_through_the_same_graphs(make_learner, log, config):
    learner = make_learner(**config)
    lane, plain = CudaLane(learner._engine.backbone), Lane(learner._engine.backbone)
    learner.learn(*tiny.batch(0, [0, 0, 1, 2], 80, noise=90))
    first = learner._predictor()
    learner.learn(*tiny.batch(1, range(4), 24, noise=90))
    asks = [(first, slice(0, 3), 2), (learner._predictor(), slice(3, 7), 2)]

    earlier = lane.start([PIXELS[:2], PIXELS[2:]], asks)
    later = lane.start([PIXELS.flip(0)], asks)  # before the first one's results are read
    for results, pixels in ((earlier, PIXELS), (later, PIXELS.flip(0))):
        for found, expected in zip(results(), plain.start([pixels], asks)(), strict=True):
            assert_same(found, expected)
    assert lane.captures == [True, True]  # the trunk's, and one for both scorers


def test_a_batch_waits_for_its_copy_and_the_host_only_for_its_results(make_learner, log):
    learner = make_learner(method="memory")
    learner.learn(*tiny.batch(0))
    lane, asks = CudaLane(learner._engine.backbone), [(learner._predictor(), slice(None), 1)]
    lane.start([PIXELS], asks)
    log.clear()
    results = lane.start([PIXELS[:5]], asks)
    assert log == [("wait for 0", 1), ("keep", 1), ("replay", 1), ("replay", 1), ("event", 1)]
    assert (results()[0]["columns"].shape, log[-1]) == ((5, 1), ("host waits", 1))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda batch: {"sum": batch + float(batch.sum())}, "not permitted"),
        (lambda batch: {"sum": batch + float(batch.numpy().sum())}, "not the eager ones"),
    ],
)
def test_a_function_that_cannot_be_captured_runs_as_it_is_and_says_so(log, caplog, function, words):
    graphed = Graphed(function, None)
    assert graphed(torch.ones(3))["sum"].tolist() == [4, 4, 4]
    assert (graphed.graphs, words in caplog.text) == ({4: None}, True)
