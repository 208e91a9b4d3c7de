"""The Grocery Store Dataset, as published: from names to all photos, near-copies, review's order, and `compare`."""

import csv
import io
import itertools
import math
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import typer
from PIL import Image, ImageEnhance

from bench.common import emit, engine_for
from streamalign import Bundle, Encoded
from streamalign.evaluation import compare as comparing
from streamalign.evaluation.cache import EncodingCache, File
from streamalign.evaluation.dataset import Dataset
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.naming import AddClasses
from streamalign.model.reviewing import reviewed
from streamalign.model.state import State
from streamalign_cli import evaluation, terminal

app = typer.Typer()
_BATCH = 64


@dataclass(frozen=True)
class Photos:
    encoded: Encoded
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: list[int]) -> "Photos":
        return Photos(self.encoded[rows], self.labels[rows])

    def shuffled(self, seed: int = 1) -> "Photos":
        return self[np.random.default_rng(seed).permutation(len(self)).tolist()]

    def of(self, classes: list[str]) -> "Photos":
        return self[np.flatnonzero(np.isin(self.labels, classes)).tolist()]


@dataclass(frozen=True)
class Frame:
    """A photo taken once more: moved by up to 4%, and up to 6% lighter or darker."""

    path: Path
    number: int

    def read_bytes(self) -> bytes:
        random, file = np.random.default_rng([self.number, *self.path.name.encode()]), io.BytesIO()
        with Image.open(self.path) as image:
            left, top = random.uniform(0, 0.04, 2) * image.size
            moved = image.convert("RGB").crop((left, top, left + 0.96 * image.width, top + 0.96 * image.height))
        ImageEnhance.Brightness(moved).enhance(random.uniform(0.94, 1.06)).save(file, "JPEG", quality=90)
        return file.getvalue()


def listed(data: Path, split: str) -> list[tuple[Path, str]]:
    return [(path, path.parent.name) for path in sorted((data / split).rglob("*.*"))]


def catalogue(data: Path) -> list[tuple[Path, str]]:
    rows = [*csv.reader((data / "classes.csv").read_text(encoding="utf-8").splitlines())][1:]
    return [(data / row[4].lstrip("/"), row[0]) for row in rows]


def encoded(engine: Engine, items: list[tuple[File, str]]) -> Photos:
    with terminal.Bars() as bars:
        cache = EncodingCache(evaluation.default_cache(), engine.backbone)
        found = Dataset.encode(items, cache, bars.counter("Encoding", len(items)))
    return Photos(cache.get(found.keys), np.array(found.labels))


def some_of_each(labels: np.ndarray, count: int, seed: int = 1) -> list[int]:
    random = np.random.default_rng(seed)
    rows = [random.permutation(np.flatnonzero(labels == each))[:count] for each in np.unique(labels)]
    return random.permutation(np.concatenate(rows)).tolist()


def taught(engine: Engine, state: State, photos: Photos) -> State:
    for start in range(0, len(photos), _BATCH):
        rows = slice(start, start + _BATCH)
        state, _ = engine.apply(state, Learn(photos.encoded[rows], photos.labels[rows].tolist()))
    return state


def figures(engine: Engine, state: State, test: Photos) -> dict[str, float | None]:
    """In percent. `status` and `expected_coverage` are what the model says of itself."""
    solution = engine.solve(state)
    answers = engine.predictor(solution).predict(test.encoded, 1)
    right = np.array([each.label for each in answers]) == test.labels
    sure = np.array([each.sure_label is not None for each in answers])
    shares = {
        "accuracy": right.mean(),
        "confidence": statistics.fmean(each.confidence for each in answers),
        "unknown": statistics.fmean(each.unknown for each in answers),
        "coverage": sure.mean(),
        "precision": right[sure].mean() if sure.any() else None,
        "status": state.audit and state.audit.mix_accuracy,
        "expected_coverage": solution.coverage(engine.config.target_precision),
    }
    return {name: None if each is None else round(100 * float(each), 1) for name, each in shares.items()}


def probe(train: Photos, test: Photos) -> float:
    """Logistic regression on the standardized features, trained offline."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(train.encoded.features, train.labels)
    return 100 * float(model.score(test.encoded.features, test.labels))


@app.command()
def stages(data: Path, bundle: str = "small", test_every: int = 1) -> None:
    """With a bundle that reads text, every stage has the names too. `--test-every 2` scores half of each class."""
    engine = engine_for(Bundle.named(bundle))
    parts = listed(data, "train"), listed(data, "test")[::test_every], catalogue(data)
    train, test, pictures = (encoded(engine, [*items]) for items in parts)
    start, classes = engine.start(), pictures.labels.tolist()
    if engine.method.reads_text:
        start, _ = engine.apply(start, AddClasses.of(engine.bundle.manifest, engine.config, classes))
        emit(stage="names", **figures(engine, start, test))
    emit(stage="catalogue", **figures(engine, taught(engine, start, pictures), test))
    for count in (1, 2, 4, 10, len(train)):
        some = train[some_of_each(train.labels, count)]
        emit(stage=f"{len(some)} photos", **figures(engine, taught(engine, start, some), test), probe=probe(some, test))
    if engine.method.reads_text:
        half = taught(engine, start, train.of(classes[::2]).shuffled())
        emit(stage="half, the classes with photos", **figures(engine, half, test.of(classes[::2])))
        emit(stage="half, the others", **figures(engine, half, test.of(classes[1::2])))


@app.command()
def copies(data: Path, bundle: str = "small", each: int = 4, frames: int = 4, class_every: int = 1) -> None:
    """Photos taught once, and as several frames: one after the other, and shuffled."""
    engine, classes = engine_for(Bundle.named(bundle)), [label for _, label in catalogue(data)][::class_every]
    items = [item for item in listed(data, "train") if item[1] in classes]
    test = encoded(engine, [*listed(data, "test")]).of(classes)
    chosen = [items[row] for row in some_of_each(np.array([label for _, label in items]), each)]
    every = encoded(
        engine, [(Frame(path, at) if at else path, label) for path, label in chosen for at in range(frames)]
    )
    streams = {"once": every[[*range(0, len(every), frames)]], "bursts": every, "shuffled": every.shuffled()}
    for name, stream in streams.items():
        emit(stream=name, **figures(engine, taught(engine, engine.start(), stream), test))


def by_review(engine: Engine, pool: Photos, count: int, seed: int) -> tuple[State, list[float]]:
    """It starts from 100 random labels, and asks for 100 at a time. Also gives the purity of each group on offer."""
    chosen, state, purities = np.random.default_rng(seed).permutation(len(pool))[:100].tolist(), engine.start(), []
    while state.samples + len(chosen) < count:
        state, pool = taught(engine, state, pool[chosen]), pool[sorted({*range(len(pool))} - {*chosen})]
        held, _ = reviewed(engine.predictor(engine.solve(state)), pool.encoded)
        groups = (rows for rows in held.groups() if len(rows) > 1)
        purities += [max(Counter(pool.labels[rows]).values()) / len(rows) for rows in itertools.islice(groups, 20)]
        chosen = [*itertools.islice(held.order(), min(100, count - state.samples))]
    return taught(engine, state, pool[chosen]), purities


@app.command()
def review(data: Path, bundle: str = "small") -> None:
    engine = engine_for(Bundle.named(bundle))
    train, test = (encoded(engine, [*listed(data, split)]) for split in ("train", "test"))
    for seed in (1, 2, 3):
        state, purities = by_review(engine, train, 600, seed)
        at_random = taught(
            engine, engine.start(), train[np.random.default_rng(seed).permutation(len(train))[:800].tolist()]
        )
        ours, theirs = (figures(engine, each, test)["accuracy"] for each in (state, at_random))
        emit(seed=seed, review_600=ours, random_800=theirs, purity=100 * statistics.fmean(purities))


@app.command()
def compare(data: Path, bundles: str = "small,siglip", images: int = 500, test_images: int = 500) -> None:
    """What `streamalign compare` says of each bundle from some training images, and what those then score on a test.

    `data` has `train` and `test`, with a folder for each class at any depth.
    """
    train, test = (listed(data, split) for split in ("train", "test"))
    labels = sorted({label for _, label in train})
    sources = [SimpleNamespace(class_id=labels.index(label), version=row) for row, (_, label) in enumerate(train)]
    train = [train[each.version] for each in comparing.some_of(sources, images)]
    test = [item for item in test if item[1] in {label for _, label in train}]
    judge = comparing.Judge()
    for name in bundles.split(","):
        engine = engine_for(Bundle.named(name))
        some, scored = encoded(engine, [*train]), encoded(engine, [*test[:: math.ceil(len(test) / test_images)]])
        said, margin = judge.accuracy(engine, some.encoded, [*map(labels.index, some.labels)])
        found = figures(engine, taught(engine, engine.start(), some.shuffled()), scored)["accuracy"]
        emit(bundle=name, images=len(some), compare=100 * said, margin=100 * margin, tested=len(scored), test=found)


if __name__ == "__main__":
    app()
