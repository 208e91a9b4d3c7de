"""What inspection costs: the rate of prediction beside a plain model's, one label, and the state's size.

python -m bench.inspection.cost DATA speed|state
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from bench.common import emit
from bench.inspection.folds import GOOD
from bench.inspection.tiles import Tiles
from streamalign import Learner, LearningConfig, storage
from streamalign.memory.sample_ids import SampleIds
from streamalign.model.learn import Learn

_ROUNDS, _BATCH = 9, 16


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def speed(line: Tiles) -> None:
    """The two take turns on one thread. The plain model is the fastest kind, which runs no adapter."""
    torch.set_num_threads(1)
    rows = line.train(0, GOOD, *line.kinds)
    inspecting, plain = line.taught(rows), line.taught(rows, Learner(config=LearningConfig(method="memory")))
    paths = [line.tiles[row].path for row in line.test(0)[:: 448 // _BATCH]]
    times = [[cpu_seconds(each.predict, paths) for each in (plain, inspecting)] for _ in range(_ROUNDS + 1)]
    emit(rate_against_plain=statistics.median(first / second for first, second in times[1:]))
    for name, learner, label in (
        ("plain", plain, GOOD),
        ("good", inspecting, GOOD),
        ("defect", inspecting, line.kinds[0]),
    ):

        def teach(path: Path, learner: Learner = learner, label: str = label) -> None:
            learner.learn([path], [label])
            learner._predictor()

        seconds = [cpu_seconds(teach, path) for path in paths]
        emit(lone_label=name, median_ms=1000 * statistics.median(seconds), mean_ms=1000 * statistics.fmean(seconds))


def state(line: Tiles) -> None:
    """Past every window: the tiles again and again, with ids of 64 characters and names, and a million ids known."""
    engine, config = line.untaught._engine, line.untaught.config
    known = torch.arange(config.sample_id_window)
    current = replace(engine.start(), sample_ids=SampleIds(known, 0 * known))
    encoded, labels = next(line.data.subset(range(0, len(line.data), 6)).batches(256))
    for size in (config.retract_window + 1000, config.retract_window + 3000):
        while current.serial < size:
            ids = [f"{current.serial + row:064}" for row in range(len(labels))]
            current, _ = engine.apply(current, Learn(encoded, labels, ids, names=[f"{each[-20:]}.jpg" for each in ids]))
        emit(samples=current.serial, kept=len(current.gallery), megabytes=len(storage.dumps(current)) / 1e6)


if __name__ == "__main__":
    loaded = Tiles(Path(sys.argv[1]))
    for part in sys.argv[2:]:
        {"speed": speed, "state": state}[part](loaded)
