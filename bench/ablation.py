"""What each part of the method is worth, on a stream of 3,000 training images. 1,000 other training images score it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import typer
from torch import Tensor

from bench.common import emit, engine_for, select, some_classes
from streamalign import Bundle
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import Answer, EngineContestant, ordered, replay
from streamalign.evaluation.scores import Point, summarize
from streamalign.model.engine import Engine
from streamalign.model.state import State
from streamalign_cli.evaluation import default_cache
from streamalign_client import read_labeled
from streamalign_prep import PrepConfig, prepare
from streamalign_prep.feed import Feed

app = typer.Typer()
STREAM, SCORED, MOST_CLASSES = 3000, 1000, 40


def split(data: Path, engine: Engine) -> list[Dataset]:
    """Only the images that are used get encoded."""
    items, cache = read_labeled(data / "train"), EncodingCache(default_cache(), engine.backbone)
    listed = Dataset(cache, [item.path for item in items], [item.label for item in items])
    chosen = some_classes(listed, MOST_CLASSES)
    each = STREAM // len(chosen)
    parts = select(listed, chosen, each), select(listed, chosen, SCORED // len(chosen), skip=each)
    return [Dataset.encode(list(zip(part.keys, part.labels, strict=True)), cache) for part in parts]


class Recorded(EngineContestant):
    """Keeps the state at each evaluation point, so that another learner's head can be scored on the same steps."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.stops: list[tuple[State, Dataset]] = []

    def answer(self, test: Dataset) -> list[Answer]:
        self.stops.append((self.state, test))
        return super().answer(test)

    def answered_by(self, engine: Engine) -> Iterator[Point]:
        other = EngineContestant(engine)
        for other.state, test in self.stops:
            yield Point.of(other.state.serial, test.labels, other.answer(test))


def headline(curve: Sequence[Point]) -> list[float]:
    return [round(summarize(curve)[name], 2) for name in ("a_auc", "a_last")]


@app.command()
def learn(
    data: list[Path],
    settings: str = "{}",
    bundle: Path | None = None,
    methods: str = "guarded,streamalign,memory",
    seeds: str = "1",
) -> None:
    """A_AUC and A_Last with `settings`, a JSON object of learning settings. The first method learns; all answer."""
    loaded = Bundle.load(bundle) if bundle else None
    first, *others = engines = [engine_for(loaded, method=name, **json.loads(settings)) for name in methods.split(",")]
    for folder in data:
        stream, scored = split(folder, first)
        for seed in map(int, seeds.split(",")):
            run = Recorded(first)
            curves = [replay(run, ordered(stream, "si-blurry", seed), scored, 64)]
            curves += [list(run.answered_by(engine)) for engine in others]
            figures = {engine.config.method: headline(curve) for engine, curve in zip(engines, curves, strict=True)}
            emit(data=folder.name, bundle=bundle and bundle.name, settings=json.loads(settings), seed=seed, **figures)


class CachedFeed(Feed):
    """Preps that share a trunk share its output, through the cache of `streamalign eval`."""

    def __init__(self, paths: Sequence[Path], backbone: Any, *rest: Any) -> None:
        super().__init__(paths, backbone, *rest)
        self.encodings = EncodingCache(default_cache(), backbone)
        self.keys = self.encodings.add(paths, lambda _: None)

    def batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return (self.encodings.get([self.keys[index] for index in batch]).hidden for batch in batches)


@app.command()
def prep(images: Path, out: Path, settings: str = "{}", count: int = 5000) -> None:
    """`streamalign prep` on `count` of the images, with `settings`, a JSON object of prep settings."""
    paths = sorted(path for path in images.rglob("*") if path.is_file())
    with mock.patch("streamalign_prep.run.Feed", CachedFeed):
        bundle = prepare(paths[:: max(1, len(paths) // count)][:count], out, PrepConfig(**json.loads(settings)))
    emit(bundle=out.name, settings=json.loads(settings), **bundle.manifest.prep.get("report", {}))


if __name__ == "__main__":
    app()
