"""The work of `streamalign eval`: find the splits, run each seed, and show the figures."""

import contextlib
import logging
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamalign import Bundle, ConfigError, LearningConfig
from streamalign.encoder.hardware import keep_freed_memory, pick_device
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, ordered, replay
from streamalign.evaluation.scores import summarize
from streamalign.evaluation.streams import ORDERS
from streamalign.model.engine import Engine
from streamalign_cli import terminal
from streamalign_client import Item, ReadError
from streamalign_client.data.dataset import DataSet, Part
from streamalign_client.data.options import Reading

logger = logging.getLogger(__name__)

_COLUMNS = {
    "a_auc": "A_AUC",
    "a_last": "A_Last",
    "balanced_accuracy": "balanced",
    "forgetting": "forgetting",
    "calibration_error": "calibration error",
}
_CLASSES_SHOWN = 10


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streamalign")


def parse_seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ConfigError(f"--seeds is {text!r}; give whole numbers, as in 1,2,3")
    return [int(part) for part in parts]


@dataclass(frozen=True)
class Job:
    splits: list[Part]
    bundle: Path | None
    order: str
    seeds: list[int]
    batch_size: int
    plot: Path | None
    cache_dir: Path | None
    device: str

    def run(self, learning: dict[str, Any]) -> dict[str, Any]:
        if self.order not in ORDERS:
            raise ConfigError(f"--order is {self.order!r}; use {', '.join(ORDERS)}")
        if self.plot and (self.plot.suffix.lower() not in (".png", ".svg") or not self.plot.parent.is_dir()):
            raise ConfigError(f"--plot is {self.plot}; give a .png or .svg file in a folder that exists")
        keep_freed_memory()
        bundle = Bundle.load(self.bundle) if self.bundle else Bundle.default()
        engine = Engine(bundle, LearningConfig(**learning), pick_device(self.device))
        runs: list[dict[str, Any]] = []
        cache = EncodingCache(self.cache_dir or default_cache(), engine.backbone)
        with contextlib.closing(cache), terminal.Bars() as bars:
            train, test = encode(self.splits, cache, bars)
            for seed in self.seeds:
                stream, advance = ordered(train, self.order, seed), bars.counter(f"Seed {seed}", len(train))
                curve = replay(EngineContestant(engine), stream, test, self.batch_size, advance)
                points = [{"samples": point.samples, "accuracy": point.accuracy} for point in curve]
                runs.append({"seed": seed, **summarize(curve), "curve": points, "recall": curve[-1].recall})
        means = {name: statistics.fmean(run[name] for run in runs) for name in summarize(curve)}
        recall = {label: statistics.fmean(run["recall"][label] for run in runs) for label in runs[0]["recall"]}
        setting = {"method": engine.config.method, "order": self.order, "batch_size": self.batch_size}
        return {**setting, "train": len(train), "test": len(test), **means, "recall": recall, "runs": runs}


def read_splits(data: str | Path, reading: Reading | None = None) -> list[Part]:
    """The images to teach, and those to test on if the data set has such a split."""
    found = DataSet(data, reading)
    return [part for part in (found.to_teach(), found.held_out()) if part]


@dataclass(frozen=True)
class _File:
    """An item as the cache takes it."""

    item: Item

    def __str__(self) -> str:
        return self.item.location

    def read_bytes(self) -> bytes:
        try:
            return self.item.read()
        except ReadError as error:
            raise OSError(str(error).removeprefix(f"cannot read {self}: ")) from error


def encode(splits: list[Part], cache: EncodingCache, bars: terminal.Bars) -> tuple[Dataset, Dataset]:
    advance = bars.counter("Encoding", sum(map(len, splits)))
    train, *test = (Dataset.encode([(_File(item), item.label) for item in part], cache, advance) for part in splits)
    if not test:
        logger.warning("There is no test split, so a fifth of each class is held out")
        return train.split()
    if unseen := sorted(set(test[0].labels) - set(train.labels)):
        logger.warning("%d test classes have no training images and are not scored, such as %r", len(unseen), unseen[0])
    return train, test[0]


def show(result: dict[str, Any]) -> None:
    terminal.say(
        "{method}, {order} order, batches of {batch_size}: {train} training and {test} test images".format(**result)
    )
    rows = [*result["runs"], result | {"seed": "mean"}] if len(result["runs"]) > 1 else result["runs"]
    figures = ([row["seed"], *(f"{row[name]:.{3 if 'error' in name else 1}f}" for name in _COLUMNS)] for row in rows)
    terminal.table(["seed", *_COLUMNS.values()], figures)
    print()
    worst = sorted(result["recall"].items(), key=lambda item: item[1])[:_CLASSES_SHOWN]
    terminal.table(["hardest classes", "recall"], ([label, f"{recall:.1f}"] for label, recall in worst))


def draw(result: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for run in result["runs"]:
        samples, accuracy = zip(*((point["samples"], point["accuracy"]) for point in run["curve"]), strict=True)
        axes.plot(samples, accuracy, marker="o", label=f"seed {run['seed']}")
    axes.set(xlabel="samples learned", ylabel="test accuracy on the classes seen (%)", xlim=0)
    axes.set_title("{method}, {order}: A_AUC {a_auc:.1f}, A_Last {a_last:.1f}".format(**result))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)
