"""Novelty, disputes and drift. All of these live in the frozen view, so `memory` shows them."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image, ImageFilter
from sklearn.metrics import roc_auc_score

from bench.common import emit, engine_for, features_of, frozen, load, select, some_classes, teach
from streamalign.evaluation.replay import ordered
from streamalign.images import decode
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.state import State
from streamalign_client import read_labeled
from streamalign_server.models.traffic import CLASS_SHIFT_THRESHOLD, THRESHOLD

app = typer.Typer()
WINDOW = 256


class Half:
    """Half of the classes are known. 60 images of each are learned, and the others never are."""

    def __init__(self, data: Path, seed: int) -> None:
        self.engine, self.random = engine_for(method="memory"), np.random.default_rng(seed)
        self.train, self.test = load(data, self.engine)
        classes = some_classes(self.train, 10**6, seed)
        self.known, self.unseen = classes[: len(classes) // 2], classes[len(classes) // 2 :]
        stream = ordered(select(self.train, self.known, 60), "shuffled", seed)
        self.features, self.labels = features_of(stream), np.array(stream.labels)
        self.state = teach(self.engine, self.engine.start(), self.features, self.labels)

    def fresh(self, classes: list[str]) -> torch.Tensor:
        return torch.cat([features_of(select(self.train, classes, skip=60)), features_of(select(self.test, classes))])

    def draw(self, pool: torch.Tensor, count: int = WINDOW) -> torch.Tensor:
        return pool[self.random.choice(len(pool), count, replace=len(pool) < count)]


def spoiled(engine: Engine, folder: Path, classes: list[str], each: int) -> tuple[torch.Tensor, np.ndarray]:
    """Features of blurred images."""
    items, size = read_labeled(folder), engine.backbone.image_size
    chosen = [item for label in classes for item in [each for each in items if each.label == label][:each]]
    images = (Image.fromarray(decode(item.path, size)).filter(ImageFilter.GaussianBlur(size / 28)) for item in chosen)
    pixels = np.stack([np.array(image) for image in images])
    return engine.encode(torch.from_numpy(pixels)).features, np.array([item.label for item in chosen])


@app.command()
def novelty(data: Path, seeds: str = "1,2,3") -> None:
    for seed in seeds.split(","):
        half = Half(data, int(seed))
        rest = select(half.train, half.known, skip=60)
        score_novelty(half, half.state)
        score_novelty(half, teach(half.engine, half.state, features_of(rest), rest.labels))


def score_novelty(half: Half, state: State) -> None:
    answers = half.engine.predictor(half.engine.solve(state)).predict(frozen(features_of(half.test)), 1)
    unseen, flagged = np.isin(half.test.labels, half.unseen), np.array([answer.unknown for answer in answers])
    auroc = roc_auc_score(unseen, [answer.novelty for answer in answers])
    emit(
        learned=state.serial, auroc=auroc, known_flagged=flagged[~unseen].mean(), unseen_flagged=flagged[unseen].mean()
    )


@app.command()
def disputes(data: Path) -> None:
    """The first half of the stream makes the classes known. In the second, a tenth of the labels are swapped."""
    engine, random = engine_for(method="memory"), np.random.default_rng(1)
    stream = ordered(load(data, engine)[0], "shuffled", 1)
    features, labels, start = features_of(stream), np.array(stream.labels), len(stream) // 2
    swapped = (random.random(len(labels)) < 0.1) & (np.arange(len(labels)) >= start)
    labels[swapped] = [random.choice(sorted(set(stream.labels) - {label})) for label in labels[swapped]]
    state, flagged = teach(engine, engine.start(), features[:start], labels[:start]), []
    for at in range(start, len(labels), 64):
        batch = Learn(frozen(features[at : at + 64]), labels[at : at + 64].tolist())
        state, report = engine.apply(state, batch, engine.predictor(engine.solve(state)))
        flagged += [at + dispute.index for dispute in report.disputed]
    emit(swapped=int(swapped.sum()), recall=swapped[flagged].sum() / swapped.sum(), precision=swapped[flagged].mean())


@app.command()
def drift(data: Path, other_domain: Path, seed: int = 1) -> None:
    half = Half(data, seed)
    engine, known, unseen = half.engine, half.fresh(half.known), half.fresh(half.unseen)

    def judge(name: str, states: list[State], windows: int, draw: Callable[[], torch.Tensor]) -> None:
        memories = [engine.solve(state).memory for state in states]
        scores, shifts = np.array([memory.drift(draw()) for memory in memories for _ in range(windows)]).T
        drifted, shifted = (scores > THRESHOLD).mean(), (shifts > CLASS_SHIFT_THRESHOLD).mean()
        emit(
            traffic=name,
            windows=len(scores),
            drifted=drifted,
            class_shifted=shifted,
            median_score=float(np.median(scores)),
        )

    judge("same", [half.state], 400, lambda: half.draw(known))
    growing = [teach(engine, engine.start(), half.features[:end], half.labels[:end]) for end in range(1000, 3001, 200)]
    judge("same, while learning", growing, 40, lambda: half.draw(known))
    judge("30% unseen", [half.state], 100, lambda: torch.cat([half.draw(known, 179), half.draw(unseen, 77)]))
    for count in (5, 10):
        pools = itertools.cycle([half.fresh(half.known[at : at + count]) for at in range(0, len(half.known), count)])
        judge(f"{count} known classes", [half.state], 50, lambda pools=pools: half.draw(next(pools)))
    other = features_of(load(other_domain, engine)[1])
    judge("another domain", [half.state], 100, lambda: half.draw(other))

    blurred = spoiled(engine, data / "test", half.known, 6)[0]
    judge("blur", [half.state], 100, lambda: half.draw(blurred))
    repeats = half.random.integers(len(half.labels), size=100_000)
    old = teach(engine, half.state, half.features[repeats], half.labels[repeats])
    judge("blur, after 100,000 samples", [old], 100, lambda: half.draw(blurred))
    features, labels = spoiled(engine, data / "train", half.known, 24)
    order = half.random.permutation(len(labels))
    for name, state in (("blur, learned", half.state), ("blur, learned after 100,000 samples", old)):
        judge(name, [teach(engine, state, features[order], labels[order])], 100, lambda: half.draw(blurred))


if __name__ == "__main__":
    app()
