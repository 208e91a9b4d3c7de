"""`guarded` on hard streams."""

from pathlib import Path

import numpy as np
import typer

from bench.common import emit, engine_for, load, select, some_classes
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, ordered, replay
from streamalign.evaluation.scores import Point

app = typer.Typer()


def with_wrong_labels(stream: Dataset, share: float) -> Dataset:
    random, classes = np.random.default_rng(1), sorted(set(stream.labels))
    labels = [
        str(random.choice([other for other in classes if other != label])) if random.random() < share else label
        for label in stream.labels
    ]
    return Dataset(stream.cache, stream.keys, labels)


@app.command()
def orders(data: Path, classes: int = 30, each: int = 50, batch_size: int = 1) -> None:
    """Is it ever worse than the frozen memory?"""
    engines = [engine_for(method=method) for method in ("memory", "guarded")]
    train, test = load(data, engines[0])
    chosen = select(train, some_classes(train, classes), each)
    for order, wrong in (("si-blurry", 0), ("shuffled", 0), ("sorted", 0), ("si-blurry", 0.1)):
        stream = with_wrong_labels(ordered(chosen, order, 1), wrong)
        memory, guarded = (replay(EngineContestant(engine), stream, test, batch_size) for engine in engines)
        leads = [ours.accuracy - theirs.accuracy for ours, theirs in zip(guarded, memory, strict=True)]
        emit(order=order, wrong=wrong, memory=memory[-1].accuracy, last_lead=leads[-1], worst_lead=min(leads))


@app.command()
def imbalance(data: Path, common: str = "t-shirt", rare: str = "shirt", method: str = "guarded") -> None:
    """Two classes at 95:5. Calibration is scored on test images repeated to the same mix."""
    for prior in ("uniform", "observed"):
        engine = engine_for(method=method, class_prior=prior)
        train, test = load(data, engine)
        many, test = select(train, [common]), select(test, [common, rare])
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
            mix=engine.solve(contestant.state).weights,
        )


if __name__ == "__main__":
    app()
