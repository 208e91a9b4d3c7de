"""Runs the studies, and prints their tables."""

import contextlib
import functools
import hashlib
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import typer

from bench.studies.heads import HEADS
from bench.studies.preparation import Preparer
from bench.studies.streams import choose
from bench.studies.study import BASE, Study
from bench.studies.variants import RUNNING, TRIED, VARIANTS
from streamalign import LearningConfig
from streamalign.encoder.hardware import pick_device, tune_process
from streamalign_cli.config import ConfigFile
from streamalign_cli.evaluation import parse_seeds

SMALL = Path(__file__).with_name("small.toml")
Row = tuple[str, str]  # a preparation and a learner
# Each table's gains are over its first row.
TABLES: dict[str, list[Row]] = {
    "alignment": [("none", head) for head in (BASE, *(each for each in HEADS if each != BASE))],
    **{
        method: [("none", name) for name in (method, *(name for name, each in VARIANTS.items() if each.of == method))]
        for method in ("streamalign", "guarded")
    },
    "preparation": [(name, BASE) for name in ("none", "joint", "sequential", "OML", "MetaPrep")],
    "together": [(name, head) for head in (BASE, RUNNING, "memory") for name in ("none", "MetaPrep")],
}


def settings_table(study: Study, streams: int) -> str:
    lines = ["| setting | value | linear head: A_AUC | A_Last | cosine head: A_AUC | A_Last |", "|---" * 6 + "|"]
    for name, value in ((name, value) for name, values in TRIED.items() for value in values):
        figures = [
            each for learner in (RUNNING, "streamalign") for each in study.tried(learner, {name: value}, streams)
        ]
        lines.append(f"| {name} | {value:g} | {' | '.join(f'{each:.1f}' for each in figures)} |")
    return "\n".join(lines)


def table(study: Study, rows: Sequence[Row], seeds: Sequence[int]) -> str:
    """A gain is taken seed by seed, since streams differ more than rows do."""
    lines = ["| preparation | learner | encoder's rate | head's rate | A_AUC | A_Last | gain in A_AUC | in A_Last |"]
    lines.append("|---" * 8 + "|")
    first = list(zip(*(study.figures(*rows[0], seed) for seed in seeds), strict=True))
    for row in rows:
        columns = list(zip(*(study.figures(*row, seed) for seed in seeds), strict=True))
        gains = [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(columns, first, strict=True)]
        cells = [*row, *(f"{rate:g}" if rate else "" for rate in (study.encoder_rate(row[0]), study.head_rate(row[1])))]
        cells += [*map(_spread, columns), *(_spread(each, "+") if row != rows[0] else "" for each in gains)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _spread(values: Sequence[float], sign: str = "") -> str:
    return f"{statistics.fmean(values):{sign}.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def main(
    labeled: Path,
    unlabeled: Path,
    work: Path,
    config: Path = SMALL,
    classes: int = 40,
    learned: int = 40,
    scored: int = 10,
    prep_images: int = 2000,
    test: Path | None = None,
    tune_on: Path | None = None,
    seeds: str = "1,2,3",
    device: str = "auto",
    tables: str = ",".join(["settings", *TABLES]),
    tune_encoders: bool = False,
) -> None:
    """`learned` and `scored` count the images of a class. Rates are tuned on other classes, or on those of `tune_on`.

    `work` keeps the encodings, the bundles and the figures. Remove it after a change to the code.
    """
    tune_process()
    file, numbers, place = ConfigFile(config), parse_seeds(seeds), pick_device(device)
    prep, learning = file.prep(), LearningConfig(**file.learning() | {"method": "streamalign"})
    images = sorted(path for path in unlabeled.rglob("*") if path.is_file())
    images = images[:: max(1, len(images) // prep_images)][:prep_images]
    reported = choose(labeled, slice(0, classes), learned, scored, test)
    others = slice(classes, 2 * classes)
    tuning = (
        choose(tune_on, slice(0, classes), learned, scored)
        if tune_on
        else choose(labeled, others, learned, scored, test)
    )
    folder = work / _digest(unlabeled, prep_images, config.read_text())
    (folder := folder / _digest(labeled, test, tune_on, classes, learned, scored)).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=work) as cache:
        preparer = functools.cache(lambda: Preparer(images, prep, place, cache))
        with contextlib.closing(Study(folder, preparer, learning, reported, tuning, place, tune_encoders)) as study:
            for title in tables.split(","):
                text = (
                    settings_table(study, len(numbers)) if title == "settings" else table(study, TABLES[title], numbers)
                )
                print(f"\n{title}\n\n{text}\n", flush=True)


def _digest(*setting: object) -> str:
    return hashlib.sha256(repr(setting).encode()).hexdigest()[:12]


if __name__ == "__main__":
    typer.run(main)
