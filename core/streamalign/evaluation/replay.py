"""Runs a stream through the engine that the server runs, with no audit beyond its own schedule."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from streamalign.encoder.encoded import Encoded
from streamalign.errors import InputError
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.scores import Point
from streamalign.evaluation.streams import ORDERS
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.predictor import Prediction

POINTS = 10
_TEST_BATCH, _TEST_PIXELS = 256, 16_000_000

Answer = tuple[str, float, bool]


class Contestant(Protocol):
    def learn(self, encoded: Encoded, labels: list[str]) -> None: ...

    def answer(self, test: Dataset) -> list[Answer]: ...


class EngineContestant:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.state = engine, engine.start()
        self.marks: Iterator[str] = iter(())  # of the images to come, in order

    def learn(self, encoded: Encoded, labels: list[str]) -> None:
        marks = [*itertools.islice(self.marks, len(labels))]
        self.state, _ = self.engine.apply(self.state, Learn(encoded, labels, marks=marks))

    def answer(self, test: Dataset) -> list[Answer]:
        return [(each.label, each.confidence, each.unknown) for each in self.predict(test)]

    def predict(self, test: Dataset) -> list[Prediction]:
        predictor = self.engine.predictor(self.engine.solve(self.state))
        size = min(_TEST_BATCH, 1 + _TEST_PIXELS // self.engine.framing.size**2)
        return [each for encoded, _ in test.batches(size) for each in predictor.predict(encoded, 1)]


def ordered(train: Dataset, order: str, seed: int) -> Dataset:
    classes = np.unique(train.labels, return_inverse=True)[1]
    return train.subset(ORDERS[order](classes, np.random.default_rng(seed)).tolist())


def replay(
    contestant: Contestant,
    stream: Dataset,
    test: Dataset,
    batch_size: int,
    advance: Callable[[int], None] = lambda _: None,
) -> list[Point]:
    """Score at ten evenly spaced points, on the classes seen so far."""
    if not set(stream.labels) & set(test.labels):
        raise InputError("no test image has a label that the training images have")
    curve = []
    for samples in stops(contestant, stream, batch_size, advance):
        seen = set(stream.labels[:samples])
        if known := test.subset([row for row, label in enumerate(test.labels) if label in seen]):
            curve.append(Point.of(samples, known.labels, contestant.answer(known)))
    return curve


def stops(contestant: Contestant, stream: Dataset, batch_size: int, advance: Callable[[int], None]) -> Iterator[int]:
    """Teach the stream, and at each point yield the samples so far."""
    batches = math.ceil(len(stream) / batch_size)
    numbers = {math.ceil(batches * point / POINTS) for point in range(1, POINTS + 1)}
    for number, (encoded, labels) in enumerate(stream.batches(batch_size), start=1):
        contestant.learn(encoded, list(labels))
        if number in numbers:
            yield min(number * batch_size, len(stream))
        advance(len(labels))
