"""The batcher alone, with real models and no HTTP."""

import asyncio
import contextlib
import threading

import numpy as np
import pytest
import torch

from streamalign import LearningConfig
from streamalign.encoder.hardware import usable_cores
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.runner import Runner, batch_size
from streamalign_server.models.batcher import Batcher
from tests.support import tiny


@pytest.fixture(scope="module")
def predictors(bundle):
    """Model n knows the kinds 2n and 2n + 1. The last has a trunk of its own."""
    config = LearningConfig(**tiny.LEARNING, method="memory")
    first = Engine(bundle, config, torch.device("cpu"))
    engines = [
        first,
        Engine(bundle, config, first.backbone),
        Engine(bundle, config.model_copy(update={"adapt_blocks": 1}), torch.device("cpu")),
    ]
    states = [
        engine.apply(
            engine.start(),
            Learn(torch.from_numpy(images(*[2 * at, 2 * at + 1] * 4)), [str(2 * at), str(2 * at + 1)] * 4),
        )[0]
        for at, engine in enumerate(engines)
    ]
    return [engine.predictor(engine.solve(state)) for engine, state in zip(engines, states, strict=True)]


def images(*kinds):
    return np.stack([tiny.pixels(kind, seed) for seed, kind in enumerate(kinds)])


def ask_at_once(predictors, *requests, cancel=()):
    """The thread starts once all wait, as after a long batch. Returns outcomes, batch sizes and faults."""
    sizes, faults = [], []
    batcher = Batcher(sizes.append, lambda: faults.append(1))
    thread = threading.Thread(target=batcher.run)

    async def ask():
        tasks = [
            asyncio.create_task(batcher.predict(pixels, predictors[model], top_k)) for model, pixels, top_k in requests
        ]
        await asyncio.sleep(0)
        for at in cancel:
            tasks[at].cancel()
        thread.start()
        return await asyncio.gather(*tasks, return_exceptions=True)

    with contextlib.ExitStack() as stack:
        stack.callback(thread.join)
        stack.callback(batcher.stop)
        return asyncio.run(ask()), sizes, faults


def labels(outcome):
    return [each.label for predictions, _ in outcome for each in predictions]


@pytest.mark.parametrize("overlaps", [False, True])
def test_models_share_a_trunk_pass_and_each_request_gets_its_own_rows(predictors, request, overlaps):
    if overlaps:
        request.getfixturevalue("two_cores")
    requests = [
        (0, images(1, 0), 1),
        (1, images(3), 2),
        (2, images(4, 5), 1),
        (0, images(0), 2),
        (1, images(2, 3, 3), 1),
    ]
    outcomes, sizes, _ = ask_at_once(predictors, *requests)
    assert [*map(labels, outcomes)] == [["1", "0"], ["3"], ["4", "5"], ["0"], ["2", "3", "3"]]
    assert (sizes, len(outcomes[3][0][0][0].top)) == ([7, 2], 2)
    backbone = predictors[1].backbone
    assert torch.allclose(
        outcomes[4][0][1]["features"], backbone.features(backbone.hidden(torch.from_numpy(requests[4][1]))), atol=1e-2
    )


def test_no_batch_is_overfull_and_a_small_request_passes_a_large_one(predictors):
    size = batch_size(predictors[0].backbone)
    large, nearly_full = images(*[0, 1] * size, 1), images(*[0] * (size - 1))
    outcomes, sizes, _ = ask_at_once(predictors, (0, large, 1), (0, nearly_full, 1), (0, images(1, 1), 1))
    assert sizes == [size, size - 1, 2, size, 1]
    assert (labels(outcomes[0]), sum(len(best["features"]) for _, best in outcomes[0])) == (
        ["0", "1"] * size + ["1"],
        2 * size + 1,
    )


def test_a_free_core_starts_the_next_batch_while_the_other_is_held_up(predictors, two_cores, monkeypatch):
    answer, next_has_begun, overlapped = Runner._answer, threading.Event(), []

    def held_up(runner, asks, pixels, rows):
        if asks[0][2] == 2:
            next_has_begun.set()
        elif rows[0] == 0:
            overlapped.append(next_has_begun.wait(30))
        return answer(runner, asks, pixels, rows)

    monkeypatch.setattr(Runner, "_answer", held_up)
    size = batch_size(predictors[0].backbone)
    outcomes, sizes, _ = ask_at_once(predictors, (0, images(*[0] * size), 1), (0, images(1, 0, 1), 2))
    assert (overlapped, sizes, [*map(labels, outcomes)]) == ([True], [size, 3], [["0"] * size, ["1", "0", "1"]])


def test_a_batch_is_answered_before_a_later_lone_image_takes_all_cores(predictors, two_cores):
    size = batch_size(predictors[0].backbone)
    assert ask_at_once(predictors, (0, images(*[0] * size), 1), (0, images(1), 1))[1] == [size, 1]


def test_a_batch_that_fails_on_a_worker_harms_no_other(predictors, two_cores):
    outcomes, sizes, faults = ask_at_once(predictors, (0, np.zeros((4, 8, 8, 3), np.uint8), 1), (0, images(1, 0), 1))
    assert (isinstance(outcomes[0], Exception), labels(outcomes[1]), sizes, faults) == (True, ["1", "0"], [2], [1])


def test_a_cancelled_request_is_not_run_and_a_failed_batch_harms_no_other(predictors):
    misshapen = np.zeros((1, 8, 8, 3), np.uint8)
    outcomes, sizes, faults = ask_at_once(
        predictors, (2, misshapen, 1), (0, images(0, 0), 1), (0, images(1), 1), cancel=[1]
    )
    assert (isinstance(outcomes[0], Exception), labels(outcomes[2]), sizes, faults) == (True, ["1"], [1], [1])


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_threads_follow_a_containers_quota(files, limited, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (1 if limited else 64)
