"""What `prep` gains on a user's own unlabeled images from a far domain, under `guarded`.

python -m bench.far --tiles TILES --steel STEEL --fashion FASHION

The data are magnetic tiles (Huang, Qiu and Yuan), NEU steel (Song and Yan) and Fashion-MNIST (Zalando Research).
Each has three trials. A trial's `prep` sees only images of its stream, never the scored ones.
"""

import dataclasses
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import typer
from torch import Tensor

from bench.common import emit, engine_for, features_of, select
from bench.inspection.folds import FOLDS, GOOD, tiles
from streamalign import Bundle, LearningConfig
from streamalign.bundle import new_bundle
from streamalign.encoder.load import load_pretrained
from streamalign.encoder.run import Backbone
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, ordered
from streamalign.evaluation.scores import Point
from streamalign.model.engine import Engine
from streamalign_cli.evaluation import default_cache
from streamalign_prep import PrepConfig, clusters, prepare
from streamalign_prep.config import fitted
from streamalign_prep.feed import Feed

UNLABELED, FEW, DRAWS = 500, 10, 3
# The prior's prep cuts the encoder where the learner does, so that both use one cache.
PREPS: dict[str, dict[str, Any]] = {"prior": {"meta_epochs": 0, "refine_blocks": 1}, "refined": {}}
ROWS = ("default", "clusters", *PREPS)

Items = list[tuple[Path, str]]


class Trial(NamedTuple):
    seed: int
    stream: Items
    scored: Items

    def unlabeled(self) -> Items:
        return [self.stream[row] for row in np.random.default_rng(self.seed).permutation(len(self.stream))[:UNLABELED]]


def by_fold(images: Sequence[tuple[Path, str, int]]) -> list[Trial]:
    def part(folds: set[int]) -> Items:
        return [(path, label) for path, label, fold in images if fold in folds]

    return [Trial(fold, part(set(FOLDS) - {fold}), part({fold})) for fold in FOLDS]


def tile_trials(data: Path) -> list[Trial]:
    """Every second good tile, which still makes that class over half of the images."""
    return by_fold([tile for at, tile in enumerate(tiles(data)) if tile.label != GOOD or at % 2 == 0])


def steel_trials(data: Path) -> list[Trial]:
    """A fold is a run of each class in the order of its numbers, as for the tiles."""
    images = []
    for folder in sorted(data.iterdir()):
        paths = sorted(folder.iterdir(), key=lambda path: int(path.stem.split("_")[-1]))
        images += [(path, folder.name, len(FOLDS) * at // len(paths)) for at, path in enumerate(paths)]
    return by_fold(images)


def fashion_trials(data: Path) -> list[Trial]:
    """Training images only. Those of each class from the 400th on are left for choosing settings."""

    def part(start: int) -> Items:
        folders = sorted((data / "train").iterdir())
        return [(path, folder.name) for folder in folders for path in sorted(folder.iterdir())[start : start + 100]]

    return [Trial(seed, part(0), part(300)) for seed in range(3)]


def domains(tiles: Path | None, steel: Path | None, fashion: Path | None) -> dict[str, list[Trial]]:
    given = [("tiles", tile_trials, tiles), ("steel", steel_trials, steel), ("fashion", fashion_trials, fashion)]
    if not (found := {name: trials(folder) for name, trials, folder in given if folder}):
        raise typer.BadParameter("give --tiles, --steel or --fashion")
    return found


class CachedFeed(Feed):
    """Preps and streams that share a trunk share its output, through the cache of `streamalign eval`."""

    def __init__(self, paths: Sequence[Path], backbone: Backbone, *rest: Any) -> None:
        super().__init__(paths, backbone, *rest)
        self._images = Dataset.encode([(path, "unlabeled") for path in paths], EncodingCache(default_cache(), backbone))

    def batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        return (self._images.cache.get(self._images.subset(batch.tolist()).keys).hidden for batch in batches)


def default_at(image_size: int) -> Bundle:
    """The default bundle's weights and prior, at any size."""
    bundle = Bundle.default()
    return new_bundle(load_pretrained(bundle.encoder.spec.source, image_size), bundle.prior, {})


def engine_of(row: str, trial: Trial, default: Engine) -> Engine:
    if row == "default":
        return default
    if row == "clusters":  # what `prep` does with `views = 0`, on features that the cache already has
        features = features_of(Dataset.encode(trial.unlabeled(), EncodingCache(default_cache(), default.backbone)))
        count, generator = fitted(PrepConfig(), len(features)).clusters, torch.Generator().manual_seed(trial.seed)
        prior = clusters.prior(features, clusters.cluster(features, count, generator))
        return Engine(dataclasses.replace(default.bundle, prior=prior), LearningConfig(), default.backbone)
    config = PrepConfig(image_size=default.backbone.image_size, seed=trial.seed, **PREPS[row])
    with tempfile.TemporaryDirectory() as folder, mock.patch("streamalign_prep.run.Feed", CachedFeed):
        bundle = prepare([path for path, _ in trial.unlabeled()], Path(folder, "bundle"), config)
    return engine_for(bundle) if config.meta_epochs else Engine(bundle, LearningConfig(), default.backbone)


def balanced_accuracy(engine: Engine, stream: Dataset, scored: Dataset) -> float:
    learner = EngineContestant(engine)
    for encoded, labels in stream.batches(64):
        learner.learn(encoded, list(labels))
    return statistics.fmean(Point.of(len(stream), scored.labels, learner.answer(scored)).recall.values())


def measure(engine: Engine, trial: Trial) -> tuple[float, float]:
    """With ten labels a class, as a mean over a few draws of them, and with all."""
    cache = EncodingCache(default_cache(), engine.backbone)
    stream, scored = Dataset.encode(trial.stream, cache), Dataset.encode(trial.scored, cache)
    classes, seeds = sorted(set(stream.labels)), range(DRAWS * trial.seed, DRAWS * (trial.seed + 1))
    draws = [ordered(select(ordered(stream, "shuffled", seed), classes, FEW), "si-blurry", seed) for seed in seeds]
    few = statistics.fmean(balanced_accuracy(engine, draw, scored) for draw in draws)
    return few, balanced_accuracy(engine, ordered(stream, "si-blurry", trial.seed), scored)


def main(
    tiles: Path | None = None,
    steel: Path | None = None,
    fashion: Path | None = None,
    image_size: int = 168,
    rows: Annotated[str, typer.Option(help="The bundles to compare.")] = ",".join(ROWS),
) -> None:
    if not set(rows.split(",")) <= set(ROWS):
        raise typer.BadParameter(f"the rows are {', '.join(ROWS)}")
    data, default = domains(tiles, steel, fashion), engine_for(default_at(image_size))
    for row in rows.split(","):
        for name, trials in data.items():
            few, every = np.array([measure(engine_of(row, trial, default), trial) for trial in trials]).T
            each = {"ten_by_trial": few.round(1).tolist(), "all_by_trial": every.round(1).tolist()}
            emit(bundle=row, data=name, ten=few.mean(), all=every.mean(), **each)


if __name__ == "__main__":
    typer.run(main)
