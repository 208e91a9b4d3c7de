"""The GPU's runner, against a recording stand-in. It shows the logic, and nothing about CUDA itself."""

import gc
import threading

import numpy as np
import pytest
import torch

from streamalign.adaptation import guard
from streamalign.encoder import graphs
from streamalign.encoder.graphs import Graphed, await_captures
from streamalign.model.runner import CudaRunner, Runner
from tests.support import cuda, tiny

CPU = torch.device("cpu")
PIXELS = torch.from_numpy(np.stack([tiny.pixels(row % 4, 900 + row, noise=90) for row in range(7)]))


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.05, "adapted": 1.0, "neighbours": 0.5})
    with cuda.installed(monkeypatch) as log:
        yield log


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
def test_new_weights_and_a_new_class_go_through_the_same_graphs(make_learner, log, config, monkeypatch):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.1, "neighbours": 0.5, "colour": 0.2})
    learner = make_learner(**config)
    runner, plain = CudaRunner(learner._engine.backbone), Runner(learner._engine.backbone)
    learner.learn(*tiny.batch(0, [0, 0, 1, 2], 80, noise=90))
    first = learner._predictor()
    learner.learn(*tiny.batch(1, range(4), 24, noise=90))
    asks = [(first, slice(0, 3), 2), (learner._predictor(), slice(3, 7), 2)]

    log.clear()
    runner.start([PIXELS], asks[:1])
    await_captures()
    earlier = runner.start([PIXELS[:2], PIXELS[2:]], asks)
    later = runner.start([PIXELS.flip(0)], asks)  # before the first one's results are read
    for results, pixels in ((earlier, PIXELS), (later, PIXELS.flip(0))):
        for found, expected in zip(results(), plain.start([pixels], asks)(), strict=True):
            assert_same(found, expected)
    # The trunk's, and one for both scorers. Each is replayed for its check, and then for the two batches.
    assert (log.total("capture"), log.total("replay"), graphs.failures) == (2, 2 + 2 * 3, [])


def test_a_batch_waits_for_its_copy_and_the_host_only_for_its_results(make_learner, log):
    learner = make_learner(method="memory")
    learner.learn(*tiny.batch(0))
    runner, asks = CudaRunner(learner._engine.backbone), [(learner._predictor(), slice(None), 1)]
    runner.start([PIXELS], asks)
    await_captures()
    log.clear()
    results = runner.start([PIXELS[:5]], asks)
    copying, running = runner._copying.number, runner._running.number
    assert log == [(event, running) for event in (f"wait for {copying}", "keep", "replay", "replay", "event")]
    assert (results()[0]["columns"].shape, log[-1]) == ((5, 1), ("host waits", running))


def test_a_request_is_answered_while_its_graphs_are_still_to_be_captured(make_learner, log):
    learner = make_learner(method="memory")
    learner.learn(*tiny.batch(0))
    backbone, asks, release = learner._engine.backbone, [(learner._predictor(), slice(None), 1)], threading.Event()
    log.clear()
    graphs._capturing.submit(release.wait, 60)
    (found,), captures = CudaRunner(backbone).start([PIXELS], asks)(), log.total("capture")
    release.set()
    await_captures()
    assert_same(found, Runner(backbone).start([PIXELS], asks)()[0])
    assert (captures, log.total("capture"), threading.current_thread() in log.capturers) == (0, 2, False)


def test_a_model_that_outgrows_its_buffers_frees_them_and_destroys_no_graph(make_learner, log):
    learner = make_learner(method="memory")
    runner, plain = CudaRunner(learner._engine.backbone), Runner(learner._engine.backbone)
    encoded = learner.encode(tiny.batch(0, size=32)[0])
    for number in range(6):
        count = 32 << number
        learner.learn(encoded[[*range(32)] * (1 << number)], [f"{number}-{row // 2}" for row in range(count)])
        asks = [(learner._predictor(), slice(None), 1)]
        runner.start([PIXELS], asks)
        await_captures()
        gc.collect()
        assert_same(runner.start([PIXELS], asks)()[0], plain.start([PIXELS], asks)()[0])
    assert len(runner._scorers) == 5
    del runner
    gc.collect()
    assert not log.faults
    graphs.captured.pop()  # what the stand-in is there to catch
    gc.collect()
    assert "destroyed while 6 more live" in log.faults.pop()


def test_callers_on_two_streams_take_turns_and_keep_their_results(log):
    graphed, other = Graphed("A sum", lambda batch, shift: {"sum": batch + shift}, CPU), torch.cuda.Stream()
    first = graphed(torch.ones(3), shift=torch.tensor(1.0))
    with torch.cuda.stream(other):
        second = graphed(torch.ones(4), shift=torch.tensor(2.0))
    assert (first["sum"].tolist(), second["sum"].tolist()) == ([2] * 3, [3] * 4)
    assert log[-2:] == [("wait for 0", other.number), ("replay", other.number)]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda batch: {"sum": batch + float(batch.sum())}, "not permitted"),
        (lambda batch: {"sum": batch + float(batch.numpy().sum())}, "not the eager ones"),
    ],
)
def test_a_function_that_cannot_be_captured_runs_as_it_is_and_says_so(log, caplog, function, words):
    graphed = Graphed("A sum", function, CPU)
    assert [graphed(torch.ones(3))["sum"].tolist() for _ in range(2)] == [[4, 4, 4]] * 2
    assert caplog.text.count("A sum for 4 images runs without a CUDA graph") == caplog.text.count(words) == 1
    Graphed("The next", lambda batch: {"sum": batch + 1}, CPU)(torch.ones(3))
    assert len(graphs.failures) == 1
