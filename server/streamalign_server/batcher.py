"""Dynamic batching: one thread predicts whatever has gathered while it was busy."""

import asyncio
import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
from torch import Tensor

from streamalign.encoder import cores
from streamalign.model.engine import Engine
from streamalign.model.lane import PredictionLane
from streamalign.model.predictor import Prediction, Predictor
from streamalign_server.errors import OverloadedError

Answers = tuple[list[Prediction], Tensor]  # with the frozen features [N, d]

# The learner waits this long between blocks or images while predictions run, which leaves it a small share of the time.
_LEARNER_PAUSE_SECONDS = 0.3


@dataclass(frozen=True)
class _Job:
    pixels: Tensor
    predictor: Predictor
    top_k: int
    result: Future[Answers] = field(default_factory=Future)


class Batcher:
    def __init__(self, engine: Engine, max_queued: int, on_batch: Callable[[int], None]) -> None:
        self.ready: Future[None] = Future()
        self._engine, self._max_queued, self._on_batch = engine, max_queued, on_batch
        self._on_gpu = engine.backbone.device.type == "cuda"
        self._size = 64 if self._on_gpu else engine.backbone.chunk * cores.workers()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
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
        predictions, features = [], []
        for piece in pixels.split(self._size):
            self._jobs.put(job := _Job(piece, predictor, top_k))
            answers = await asyncio.wrap_future(job.result)
            predictions += answers[0]
            features.append(answers[1])
        return predictions, torch.cat(features)

    def give_way(self) -> None:
        """For the learner. A GPU needs none of this, since predictions have a stream of higher priority."""
        if not self._on_gpu:
            self._idle.wait(_LEARNER_PAUSE_SECONDS)

    def run(self) -> None:
        try:
            lane = PredictionLane(self._engine.backbone, self._size)
        except Exception as error:
            self.ready.set_exception(error)
            return
        self.ready.set_result(None)
        while jobs := self._gather():
            for predictor, group in itertools.groupby(jobs, lambda job: job.predictor):
                self._answer(lane, predictor, [job for job in group if job.result.set_running_or_notify_cancel()])

    def stop(self) -> None:
        self._jobs.put(None)

    def _gather(self) -> list[_Job]:
        jobs: list[_Job] = []
        while not jobs or (not self._jobs.empty() and sum(len(job.pixels) for job in jobs) < self._size):
            if (job := self._jobs.get()) is None:
                self.stop()
                break
            jobs.append(job)
        return jobs

    def _answer(self, lane: PredictionLane, predictor: Predictor, jobs: list[_Job]) -> None:
        if not jobs:
            return
        try:
            predictions, features = lane.predict(
                predictor, torch.cat([job.pixels for job in jobs]), max(job.top_k for job in jobs)
            )
        except Exception as error:
            for job in jobs:
                job.result.set_exception(error)
            return
        self._on_batch(len(predictions))
        start = 0
        for job in jobs:
            end = start + len(job.pixels)
            job.result.set_result((predictions[start:end], features[start:end]))
            start = end
