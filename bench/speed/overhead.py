"""What a request costs besides the encoder, in bare decodes. That is what sets the pace beside a GPU."""

import io
import os
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import typer
from PIL import Image

from bench.common import emit, engine_for
from bench.speed import workload
from bench.speed.servers import BATCH, PHOTOS, fresh, ours, predict_for, teach
from bench.speed.timing import machine
from tests.support.processes import Server


def bare_decode() -> float:
    started = time.thread_time()
    for photo in PHOTOS:
        Image.open(io.BytesIO(photo)).convert("RGB").resize((168, 168), Image.Resampling.BICUBIC)
    return (time.thread_time() - started) / len(PHOTOS)


def cost(server: Server, meter: Path, work: Callable[[], int]) -> tuple[float, float]:
    """For each item that `work` counts: in the models' process, and in all of them, Redis included."""

    def spent() -> tuple[float, float]:
        own = sum(psutil.Process(server.process.pid).cpu_times()[:2]) - struct.unpack("d", meter.read_bytes())[0]
        return own, own + sum(sum(child.cpu_times()[:2]) for child in server.children())

    unit, before, count, after = bare_decode(), spent(), work(), spent()
    return (after[0] - before[0]) / count / unit, (after[1] - before[1]) / count / unit


def main(workers: int = 2, rounds: int = 3, costs: str = "prediction,learned image,lone label") -> None:
    """One thread, and floating point, whose time can be told apart. A round of learning holds one audit."""
    emit(**machine(), bare_decode_ms=1000 * bare_decode())
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(bytes(8))
        env = {"METER": file.name, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        engine = engine_for(workload.random_bundle("tiny"), precision="fp32")
        with ours(engine, workers=workers, env=env, program=[sys.executable, "-m", "bench.speed.metered"]) as server:
            batches, lone = [fresh(16) for _ in range(rounds)], [fresh(BATCH, 1) for _ in range(rounds)]
            jobs: dict[str, Callable[[], int]] = {
                "prediction": lambda: len(predict_for(server.port, 16, 3).ends),
                "learned image": lambda: server.client.wait(teach(server, batches.pop())) and 16 * BATCH,
                "lone label": lambda: len([server.client.learn(*each, wait=True) for each in lone.pop()]),
            }
            predict_for(server.port, 16, 0.5)
            for name in costs.split(","):
                own, everywhere = zip(*(cost(server, Path(file.name), jobs[name]) for _ in range(rounds)), strict=True)
                emit(cost_of=name, in_the_models_process=statistics.median(own), in_all=statistics.median(everywhere))


if __name__ == "__main__":
    typer.run(main)
