"""Dynamic batching: one thread predicts whatever has gathered while it was busy, for whichever models."""

import asyncio
import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from streamalign.encoder import cores
from streamalign.encoder.run import Backbone
from streamalign.model.lane import Lane
from streamalign.model.predictor import Prediction, Predictor
from streamalign.model.scorer import Scores
from streamalign_server.errors import OverloadedError

T = TypeVar("T")
Answers = tuple[list[Prediction], Scores]

# The learner waits this long between blocks or images while predictions run, which leaves it a small share of the time.
_LEARNER_PAUSE_SECONDS = 0.3


@dataclass(frozen=True)
class _Job:
    pixels: Tensor
    predictor: Predictor
    top_k: int
    result: Future[Answers] = field(default_factory=Future)


class Batcher:
    def __init__(self, backbone: Backbone, max_queued: int, on_batch: Callable[[int], None]) -> None:
        self.ready: Future[None] = Future()
        self._backbone, self._max_queued, self._on_batch = backbone, max_queued, on_batch
        self._on_gpu = backbone.device.type == "cuda"
        self._size = 64 if self._on_gpu else backbone.chunk * cores.workers()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._next: list[_Job] = []
        self._lanes: dict[Backbone, Lane] = {}
        self._admitted = 0
        self._idle = threading.Event()
        self._idle.set()

    @contextlib.contextmanager
    def admit(self, images: int) -> Iterator[None]:
        """Reserve room before any decoding. Only the event loop calls this."""
        if self._admitted and self._admitted + images > self._max_queued:
            raise OverloadedError(
                f"{self._admitted} images await a prediction (max_queued_predictions); try again soon"
            )
        self._admitted += images
        self._idle.clear()
        try:
            yield
        finally:
            self._admitted -= images
            if not self._admitted:
                self._idle.set()

    async def predict(self, pixels: Tensor, predictor: Predictor, top_k: int) -> Answers:
        """A large request goes piece by piece, so that small ones get their turn in between."""
        predictions, parts = [], []
        for piece in pixels.split(self._size):
            self._jobs.put(job := _Job(piece, predictor, top_k))
            answers = await asyncio.wrap_future(job.result)
            predictions += answers[0]
            parts.append(answers[1])
        if len(parts) == 1:
            return predictions, parts[0]
        return predictions, {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def give_way(self) -> None:
        """For the learner. A GPU needs none of this, since predictions have a stream of higher priority."""
        if not self._on_gpu:
            self._idle.wait(_LEARNER_PAUSE_SECONDS)

    def run(self) -> None:
        try:
            self._lanes[self._backbone] = Lane(self._backbone, self._size)
        except Exception as error:
            self.ready.set_exception(error)
            return
        self.ready.set_result(None)
        while jobs := self._gather():
            wanted = [job for job in jobs if job.result.set_running_or_notify_cancel()]
            for backbone, group in _grouped(wanted, lambda job: job.predictor.backbone).items():
                self._answer(backbone, group)

    def stop(self) -> None:
        self._jobs.put(None)

    def _gather(self) -> list[_Job]:
        """Up to one batch. The job that would overfill it starts the next."""
        jobs, self._next = self._next, []
        while not jobs or not self._jobs.empty():
            if (job := self._jobs.get()) is None:
                self.stop()
                break
            if sum(len(each.pixels) for each in (*jobs, job)) > self._size:
                self._next = [job]
                break
            jobs.append(job)
        return jobs

    def _answer(self, backbone: Backbone, jobs: list[_Job]) -> None:
        groups = _grouped(jobs, lambda job: job.predictor)
        ends = [0, *itertools.accumulate(sum(len(job.pixels) for job in group) for group in groups.values())]
        asks = [
            (predictor, slice(ends[at], ends[at + 1]), max(job.top_k for job in group))
            for at, (predictor, group) in enumerate(groups.items())
        ]
        try:
            if backbone not in self._lanes:
                self._lanes[backbone] = Lane(backbone, self._size)
            bests = self._lanes[backbone].predict(
                torch.cat([job.pixels for group in groups.values() for job in group]), asks
            )
            answers = [predictor.answers(best) for predictor, best in zip(groups, bests, strict=True)]
        except Exception as error:
            for job in jobs:
                job.result.set_exception(error)
            return
        self._on_batch(ends[-1])
        for group, predictions, best in zip(groups.values(), answers, bests, strict=True):
            kept = {name: value for name, value in best.items() if name not in ("columns", "confidences")}
            for job, end in zip(group, itertools.accumulate(len(job.pixels) for job in group), strict=True):
                rows = slice(end - len(job.pixels), end)
                job.result.set_result((predictions[rows], {name: value[rows] for name, value in kept.items()}))


def _grouped(jobs: list[_Job], key: Callable[[_Job], T]) -> dict[T, list[_Job]]:
    groups: dict[T, list[_Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups
