"""How cost grows with classes, and with prep's images."""

import functools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import typer

from bench.common import emit, engine_for
from bench.speed import workload
from bench.speed.timing import machine, medians, seconds
from streamalign.model.lane import lane_for
from streamalign.model.learn import Learn
from tests.support.processes import COMMAND

app = typer.Typer(callback=lambda: emit(**machine()))


@app.command()
def classes(method: str = "guarded", rounds: int = 5) -> None:
    """Milliseconds in process. An update ends with its snapshot, as when a client waits for each."""
    engine = engine_for(method=method)
    states = {count: workload.mature(engine, count) for count in (100, 10_000)}
    predictors = {count: engine.predictor(engine.solve(state)) for count, state in states.items()}
    lane = lane_for(engine.backbone)

    def predict(size: int, count: int) -> float:
        pixels = workload.pixels(engine, size)
        return min(seconds(lambda: lane.start([pixels], [(predictors[count], slice(None), 5)])()) for _ in range(3))

    def update(size: int, count: int) -> float:
        batch = Learn(workload.pixels(engine, size), workload.labels(size, count))
        return seconds(lambda: engine.solve(engine.apply(states[count], batch, predictors[count])[0]))

    def audit(_: int, count: int) -> float:
        return seconds(lambda: engine.method.revise(states[count]))

    for work, size, turns in (
        (predict, 1, rounds),
        (predict, 8, rounds),
        (update, 1, rounds),
        (update, 64, 3),
        (audit, 0, 1),
    ):
        few, many = medians({str(count): functools.partial(work, size, count) for count in states}, turns).values()
        emit(work=work.__name__, images=size, ms_at_100=1000 * few, ms_at_10000=1000 * many, ratio=many / few)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def prep(context: typer.Context, count: int = 500) -> None:
    """`streamalign prep` on `count` images and on ten times as many. Other options go to that command."""
    for images in (count, 10 * count):
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name, "images")).mkdir()
            for seed in range(images):
                (folder / f"{seed}.jpg").write_bytes(workload.photo(seed, (128, 96)))
            started = time.perf_counter()
            process = subprocess.Popen([*COMMAND, "prep", folder, "--out", Path(name, "bundle"), *context.args])
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            emit(images=images, seconds=time.perf_counter() - started, peak_mb=usage.ru_maxrss >> 10)


if __name__ == "__main__":
    app()
