"""`guarded` against `memory` on hard streams of 3,000 images."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import typer

from bench.common import emit, engine_for, load, select, some_classes
from streamalign.adaptation.records import Adaptation, Sample
from streamalign.adaptation.trainer import Trainer
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, ordered, replay
from streamalign.evaluation.scores import Point
from streamalign.model.changes import Retract
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.state import State

app = typer.Typer()
STREAM = 3000


def with_wrong_labels(stream: Dataset, share: float) -> Dataset:
    random, classes = np.random.default_rng(1), sorted(set(stream.labels))
    labels = [
        str(random.choice([other for other in classes if other != label])) if random.random() < share else label
        for label in stream.labels
    ]
    return Dataset(stream.cache, stream.keys, labels)


def share_steps(trainer: Trainer) -> None:
    """One stream gives the same gradient steps at every batch size, so each is computed once."""
    done: dict[tuple[int, ...], Adaptation] = {}

    def step(old: Adaptation, samples: Sequence[Sample]) -> Adaptation:
        key = (old.steps, *(sample.serial for sample in samples))
        if key not in done:
            done[key] = Trainer.step(trainer, old, samples)
        return done[key]

    trainer.step = step


@app.command()
def orders(
    data: Path,
    classes: int = 30,
    orders: str = "si-blurry,sorted,shuffled",
    batch_sizes: str = "1,8,64",
    wrong: float = 0,
) -> None:
    """Is it ever worse than the frozen memory?"""
    engines = [engine_for(method=method) for method in ("memory", "guarded")]
    train, test = load(data, engines[0])
    chosen = some_classes(train, classes)
    for order in orders.split(","):
        stream = with_wrong_labels(ordered(select(train, chosen, STREAM // len(chosen)), order, 1), wrong)
        share_steps(engines[1].trainer)
        for size in map(int, batch_sizes.split(",")):
            memory, guarded = (replay(EngineContestant(engine), stream, test, size) for engine in engines)
            leads = [ours.accuracy - theirs.accuracy for ours, theirs in zip(guarded, memory, strict=True)]
            emit(
                order=order,
                batch=size,
                wrong=wrong,
                memory=memory[-1].accuracy,
                last_lead=leads[-1],
                worst_lead=min(leads),
            )


@app.command()
def imbalance(data: Path, common: str = "t-shirt", rare: str = "shirt", method: str = "guarded") -> None:
    """Two classes at 95:5. Calibration is scored on test images repeated to the same mix."""
    for prior in ("uniform", "observed"):
        engine = engine_for(method=method, class_prior=prior)
        train, test = load(data, engine)
        many, test = select(train, [common], STREAM * 95 // 100), select(test, [common, rare])
        few = select(train, [rare], len(many) * 5 // 95)
        stream = ordered(Dataset(train.cache, [*many.keys, *few.keys], [*many.labels, *few.labels]), "shuffled", 1)
        contestant = EngineContestant(engine)
        for encoded, labels in stream.batches(64):
            contestant.learn(encoded, list(labels))
        answers = contestant.answer(test)
        rows = [row for row, label in enumerate(test.labels) for _ in range(19 if label == common else 1)]
        point = Point.of(len(stream), [test.labels[row] for row in rows], [answers[row] for row in rows])
        emit(
            prior=prior,
            stream=len(stream),
            balanced_accuracy=sum(point.recall.values()) / 2,
            false_alarms=100 - point.recall[common],
            calibration_error=point.calibration_error,
            mix=vars(engine.solve(contestant.state).weights),
        )


@app.command()
def retract(data: Path, classes: int = 30, each: int = 50) -> None:
    """A batch of shuffled labels comes two thirds of the way through a stream, and is retracted at its end."""
    for method in ("memory", "guarded"):
        engine = engine_for(method=method)
        train, test = load(data, engine)
        chosen, test = some_classes(train, classes), select(test, some_classes(train, classes))
        batches = [Learn(*batch) for batch in ordered(select(train, chosen, each), "shuffled", 1).batches(64)]
        encoded, labels = next(ordered(select(train, chosen, skip=each), "shuffled", 1).batches(64))
        wrong, cut = Learn(encoded, np.random.default_rng(1).permutation(labels).tolist()), 2 * len(batches) // 3

        def learned(state: State, more: list[Learn], engine: Engine = engine) -> State:
            return functools.reduce(lambda old, new: engine.apply(old, new)[0], more, state)

        start = learned(engine.start(), batches[:cut])
        repaired, _ = engine.apply(learned(start, [wrong, *batches[cut:]]), Retract(cut + 1))
        images = next(test.batches(len(test)))[0]
        truth = torch.tensor([start.classes.ids[label] for label in test.labels])
        ours, clean = (
            engine.predictor(engine.solve(state)).scores(images)["probabilities"]
            for state in (repaired, learned(start, batches[cut:]))
        )
        scores = [100 * float((shares.argmax(1) == truth).float().mean()) for shares in (ours, clean)]
        emit(
            method=method,
            retracted=scores[0],
            never_seen=scores[1],
            largest_difference=f"{(ours - clean).abs().max():.1e}",
        )


if __name__ == "__main__":
    app()
