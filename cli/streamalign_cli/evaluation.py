"""The work of `streamalign eval`: find the splits, run each seed, and show the figures."""

import contextlib
import logging
import os
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamalign import Bundle, ConfigError, LearningConfig
from streamalign.bundle import DEFAULT_NAME
from streamalign.encoder.hardware import pick_device, tune_process
from streamalign.evaluation import inspection
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, ordered, replay
from streamalign.evaluation.scores import Point, summarize
from streamalign.evaluation.streams import ORDERS
from streamalign.model.engine import Engine
from streamalign_cli import terminal
from streamalign_client import Item, ReadError
from streamalign_data import DataSet, Part, Reading

logger = logging.getLogger(__name__)

_COLUMNS = {
    "a_auc": "A_AUC",
    "a_last": "A_Last",
    "balanced_accuracy": "balanced",
    "forgetting": "forgetting",
    "calibration_error": "calibration error",
}
_INSPECTION = {"auroc": "AUROC", "caught": "caught", "false_rejects": "false rejects"}
_REGIONS = {"defects_found": "defects found", "false_regions": "false regions an image"}
_NOT_AVERAGED = ("seed", "curve", "warnings")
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
    order: str | None
    seeds: list[int]
    batch_size: int
    plot: Path | None
    cache_dir: Path | None
    device: str

    def run(self, learning: dict[str, Any]) -> dict[str, Any]:
        order = self.order or ("shuffled" if learning.get("good") else "si-blurry")
        if order not in ORDERS:
            raise ConfigError(f"--order is {order!r}; use {', '.join(ORDERS)}")
        if self.plot and (self.plot.suffix.lower() not in (".png", ".svg") or not self.plot.parent.is_dir()):
            raise ConfigError(f"--plot is {self.plot}; give a .png or .svg file in a folder that exists")
        tune_process()
        bundle = Bundle.load(self.bundle) if self.bundle else Bundle.named(learning.get("bundle") or DEFAULT_NAME)
        engine = Engine(bundle, LearningConfig(**learning), pick_device(self.device))
        config, runs = engine.config, list[dict[str, Any]]()
        cache = EncodingCache(self.cache_dir or default_cache(), engine.backbone, config)
        with contextlib.closing(cache), terminal.Bars() as bars:
            train, test = encode(self.splits, cache, bars, bundle.prior.spread, bool(config.good))
            for seed in self.seeds:
                stream, advance = ordered(train, order, seed), bars.counter(f"Seed {seed}", len(train))
                runs.append({"seed": seed, **self._replay(EngineContestant(engine), stream, test, advance)})
        means = {name: _mean([run[name] for run in runs]) for name in runs[0] if name not in _NOT_AVERAGED}
        setting = {
            "method": "inspection" if config.good else config.method,
            "order": order,
            "batch_size": self.batch_size,
        }
        if config.good:
            setting |= {"false_reject_rate": 100 * config.false_reject_rate, "warnings": runs[0]["warnings"]}
        return {**setting, "train": len(train), "test": len(test), **means, "runs": runs}

    def _replay(
        self, contestant: EngineContestant, stream: Dataset, test: Dataset, advance: Callable[[int], None]
    ) -> dict[str, Any]:
        if not contestant.engine.config.good:
            return _figures(replay(contestant, stream, test, self.batch_size, advance))
        curve = inspection.replay(contestant, stream, test, self.batch_size, advance)
        figures, solved = _figures([each.point for each in curve]), contestant.engine.solve(contestant.state).inspection
        for point, each in zip([*figures["curve"], figures], [*curve, curve[-1]], strict=True):
            point.update({name: getattr(each, name) for name in _INSPECTION | _REGIONS})
        return figures | {"rejected": curve[-1].rejected, "warnings": solved and list(solved.warnings)}


def _figures(curve: list[Point]) -> dict[str, Any]:
    points = [{"samples": point.samples, "accuracy": point.accuracy} for point in curve]
    return {**summarize(curve), "curve": points, "recall": curve[-1].recall}


def _mean(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _mean([each[key] for each in values]) for key in values[0]}
    return None if None in values else statistics.fmean(values)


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

    def marks(self) -> list[dict[str, Any]] | None:
        return self.item.load().marks if self.item.marks else None

    def crop(self, content: bytes) -> tuple[float, float, float, float] | None:
        try:
            return self.item.box.shares(content) if self.item.box else None
        except ValueError as error:
            raise OSError(str(error)) from error


def encode(
    splits: list[Part], cache: EncodingCache, bars: terminal.Bars, spread: float, inspects: bool = False
) -> tuple[Dataset, Dataset]:
    advance = bars.counter("Encoding", sum(map(len, splits)))
    train, *test = (Dataset.encode([(_File(item), item.label) for item in part], cache, advance) for part in splits)
    if len(set(train.labels)) == 1 and not inspects:
        logger.warning("With one class every answer is right; to inspect parts, add --good %r", train.labels[0])
    if not test:
        logger.warning(
            "There is no test split, so a %s of each class is held out, with its near-copies",
            "sixth" if inspects else "fifth",
        )
        return inspection.split(train) if inspects and len(train) else train.split(spread)
    if not inspects and (unseen := sorted(set(test[0].labels) - set(train.labels))):
        logger.warning("%d test classes have no training images and are not scored, such as %r", len(unseen), unseen[0])
    return train, test[0]


def show(result: dict[str, Any]) -> None:
    terminal.say(
        "{method}, {order} order, batches of {batch_size}: {train} training and {test} test images".format(**result)
    )
    if "auroc" in result:
        _show_inspection(result)
        return
    rows = [*result["runs"], result | {"seed": "mean"}] if len(result["runs"]) > 1 else result["runs"]
    figures = ([row["seed"], *(f"{row[name]:.{3 if 'error' in name else 1}f}" for name in _COLUMNS)] for row in rows)
    terminal.table(["seed", *_COLUMNS.values()], figures)
    print()
    worst = sorted(result["recall"].items(), key=lambda item: item[1])[:_CLASSES_SHOWN]
    terminal.table(["hardest classes", "recall"], ([label, f"{recall:.1f}"] for label, recall in worst))


def _show_inspection(result: dict[str, Any]) -> None:
    def texts(values: Iterable[float | None]) -> list[str]:
        return ["-" if value is None else f"{value:.1f}" for value in values]

    curve = map(_mean, map(list, zip(*(run["curve"] for run in result["runs"]), strict=True)))
    columns = _INSPECTION | ({} if result["defects_found"] is None else _REGIONS)
    rows = ([round(point["samples"]), *texts(point[name] for name in columns)] for point in curve)
    terminal.table(["learned", *columns.values()], rows)
    print()
    classes = ([label, *texts([share, result["recall"][label]])] for label, share in result["rejected"].items())
    terminal.table(["class", "rejected", "recall"], classes)
    print()
    terminal.say(
        "Balanced accuracy {balanced_accuracy:.1f}, at a false_reject_rate of {false_reject_rate:g}%".format(**result)
    )
    for warning in result["warnings"]:
        logger.warning(warning)
    if result["auroc"] is None:
        logger.warning("AUROC needs both good and defective test images")


def draw(result: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure, inspects = Figure(figsize=(7, 4), layout="constrained"), "auroc" in result
    axes = figure.subplots()
    for run in result["runs"]:
        for name, title in (_INSPECTION if inspects else {"accuracy": "accuracy"}).items():
            samples, values = zip(*((point["samples"], point[name]) for point in run["curve"]), strict=True)
            axes.plot(samples, values, marker="o", label=f"{title}, seed {run['seed']}")
    axes.set(xlabel="samples learned", ylabel="%" if inspects else "test accuracy on the classes seen (%)", xlim=0)
    axes.set_title(
        ("{method}, {order}" + ("" if inspects else ": A_AUC {a_auc:.1f}, A_Last {a_last:.1f}")).format(**result)
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)
