"""Dynamic batching: one thread predicts whatever has gathered while it was busy, for whichever models.

The next batch starts before this one ends: at once on a GPU, and on a CPU as soon as a core is free.
"""

import asyncio
import contextlib
import itertools
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from streamalign.encoder.run import Backbone
from streamalign.images import Pixels
from streamalign.model.predictor import Prediction, Predictor
from streamalign.model.runner import Runner, batch_size, runner_for
from streamalign.model.scorer import Scores

T = TypeVar("T")
Answers = tuple[list[Prediction], Scores]

# While predictions keep coming, the learner waits for the first time, and then works for the second.
_LEARNER_PAUSE_SECONDS, _LEARNER_TURN_SECONDS = 0.3, 0.04
_KEPT = ("features", "colours", "heatmap")


@dataclass(frozen=True)
class _Job:
    pixels: Tensor
    count: int
    predictor: Predictor
    top_k: int
    result: asyncio.Future[Answers]


class _Running(NamedTuple):
    finish: Callable[[], None]
    is_at_work: bool


class Batcher:
    """`on_batch` hears each batch's size, and `on_fault` that one has failed."""

    def __init__(self, on_batch: Callable[[int], None], on_fault: Callable[[], None]) -> None:
        self._on_batch, self._on_fault = on_batch, on_fault
        self._jobs: queue.SimpleQueue[_Job | Callable[[], None]] = queue.SimpleQueue()
        self._next: list[_Job] = []
        self._runners = weakref.WeakKeyDictionary[Backbone, Runner]()
        self._requests, self._idle, self._stopped = 0, threading.Event(), False
        self._idle.set()
        self._turn_ends = 0.0  # the learner's

    async def predict(self, pixels: Sequence[Pixels], predictor: Predictor, top_k: int) -> list[Answers]:
        """For one event loop. A large request goes piece by piece, so that small ones get their turn in between."""
        pieces: list[Answers] = []
        self._requests += 1
        self._idle.clear()
        try:
            for _, alike in itertools.groupby(pixels, lambda each: each.shape):
                while piece := list(itertools.islice(alike, batch_size(predictor.backbone))):
                    result = asyncio.get_running_loop().create_future()
                    self._jobs.put(_Job(torch.from_numpy(np.stack(piece)), len(piece), predictor, top_k, result))
                    pieces.append(await result)
        finally:
            self._requests -= 1
            if not self._requests:
                self._idle.set()
        return pieces

    def warm_up(self, backbone: Backbone) -> Future[None]:
        """In its turn, since a runner is for one thread."""
        done = Future[None]()

        def work() -> None:
            try:
                self._runner(backbone).warm_up()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        self._jobs.put(work)
        return done

    def give_way(self) -> None:
        """For the learner."""
        if self._requests and time.monotonic() > self._turn_ends and not self._idle.wait(_LEARNER_PAUSE_SECONDS):
            self._turn_ends = time.monotonic() + _LEARNER_TURN_SECONDS

    def run(self) -> None:
        running: list[_Running] = []
        while running or not self._stopped:
            running = self._turn(running)

    def stop(self) -> None:
        self._jobs.put(lambda: setattr(self, "_stopped", True))

    def _turn(self, earlier: list[_Running]) -> list[_Running]:
        """Apart from `run`, so that no job keeps its trunk alive while the thread waits."""
        groups = _grouped(self._gather(wait=not earlier), lambda job: (job.predictor.backbone, job.pixels.shape[1:]))
        running = [each for group in groups.values() if (each := self._start(group))]
        if not all(each.is_at_work for each in running):  # this thread has work to do, and the others come first
            earlier, running = earlier + running, []
        for each in earlier:
            each.finish()
        for runner in self._runners.values():
            runner.await_room()
        return running

    def _runner(self, backbone: Backbone) -> Runner:
        return self._runners.get(backbone) or self._runners.setdefault(backbone, runner_for(backbone))

    def _gather(self, wait: bool) -> list[_Job]:
        """Up to one batch. The job that would overfill it starts the next."""
        jobs, self._next = self._next, []
        while not (jobs and _room(jobs) <= 0) and ((wait and not jobs) or not self._jobs.empty()):
            if not isinstance(job := self._jobs.get(), _Job):
                job()
                break
            if jobs and job.count > _room(jobs):
                self._next = [job]
                break
            jobs.append(job)
        return [job for job in jobs if not job.result.cancelled()]

    def _start(self, jobs: list[_Job]) -> _Running | None:
        groups = _grouped(jobs, lambda job: job.predictor)
        jobs = [job for group in groups.values() for job in group]
        ends = [0, *itertools.accumulate(sum(job.count for job in group) for group in groups.values())]
        asks = [
            (predictor, slice(ends[at], ends[at + 1]), max(job.top_k for job in group))
            for at, (predictor, group) in enumerate(groups.items())
        ]

        def finish() -> None:
            try:
                answers = [
                    each
                    for group, best in zip(groups.values(), results(), strict=True)
                    for each in _shared_out(best, group)
                ]
            except Exception as error:
                return self._fail(jobs, error)
            self._on_batch(ends[-1])
            return _deliver(jobs, answers)

        try:
            runner = self._runner(jobs[0].predictor.backbone)
            results = runner.start([job.pixels for job in jobs], asks)
        except Exception as error:
            self._fail(jobs, error)
            return None
        return _Running(finish, runner.is_at_work)

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        self._on_fault()
        _deliver(jobs, [error] * len(jobs))


def _room(jobs: list[_Job]) -> int:
    return batch_size(jobs[0].predictor.backbone) - sum(job.count for job in jobs)


def _shared_out(best: Scores, jobs: list[_Job]) -> list[Answers]:
    predictions, counts = iter(jobs[0].predictor.answers(best)), [job.count for job in jobs]
    parts = {name: best[name].split(counts) for name in _KEPT if name in best}
    return [
        (list(itertools.islice(predictions, count)), {name: each[at] for name, each in parts.items()})
        for at, count in enumerate(counts)
    ]


def _deliver(jobs: list[_Job], outcomes: Sequence[Answers | Exception]) -> None:
    """The event loop is woken once for the whole batch."""

    def settle() -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            if not job.result.done():
                job.result.set_exception(outcome) if isinstance(outcome, Exception) else job.result.set_result(outcome)

    with contextlib.suppress(RuntimeError):  # the loop has ended
        jobs[0].result.get_loop().call_soon_threadsafe(settle)


def _grouped(jobs: list[_Job], key: Callable[[_Job], T]) -> dict[T, list[_Job]]:
    groups: dict[T, list[_Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups
