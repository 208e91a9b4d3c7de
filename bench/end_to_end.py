"""The main job over HTTP: stream a data set to a real server in Si-Blurry order, then predict its test images."""

import contextlib
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import typer

from bench.common import emit
from streamalign.evaluation.streams import si_blurry
from streamalign_client import Client, Item, read_labeled
from tests.support.processes import Server

app = typer.Typer()


def accuracy(client: Client, items: list[Item]) -> float:
    batches = (items[start : start + 64] for start in range(0, len(items), 64))
    answers = [each for batch in batches for each in client.predict([item.path for item in batch]).predictions]
    return 100 * float(np.mean([answer.label == item.label for answer, item in zip(answers, items, strict=True)]))


@app.command()
def stream(data: Path, bundle: Path | None = None, seed: int = 1) -> None:
    train = read_labeled(data / "train")
    order = si_blurry(np.unique([item.label for item in train], return_inverse=True)[1], np.random.default_rng(seed))
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Server(Path(folder), bundle=bundle and bundle.resolve())) as server,
    ):
        client, started = server.start().client, time.monotonic()
        for start in range(0, len(order), 64):
            batch = [train[row] for row in order[start : start + 64]]
            version = client.learn([item.path for item in batch], [item.label for item in batch]).version
        client.wait(version)
        seconds, model = time.monotonic() - started, client.model()
        score = accuracy(client, read_labeled(data / "test"))
        redis_peak = next(
            line
            for line in Path(f"/proc/{server.embedded_redis().pid}/status").read_text().splitlines()
            if "VmHWM" in line
        )
        resident = psutil.Process(server.process.pid).memory_info().rss
        server.stop()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    emit(
        accuracy=score,
        samples=model.samples,
        mix=model.mix,
        learn_seconds=seconds,
        peak_mb=peak >> 10,
        last_mb=resident >> 20,
        redis_peak_mb=int(redis_peak.split()[1]) >> 10,
    )


@app.command()
def few_shot(data: Path, draws: int = 3) -> None:
    """Ten random classes, sent class by class with five images each: one image a request, and one class a request."""
    train, test = read_labeled(data / "train"), read_labeled(data / "test")
    for seed in range(1, draws + 1):
        classes = np.random.default_rng(seed).permutation(sorted({item.label for item in train}))[:10].tolist()
        items = [item for label in classes for item in [each for each in train if each.label == label][:5]]
        for size in (1, 5):
            with tempfile.TemporaryDirectory() as folder, contextlib.closing(Server(Path(folder))) as server:
                client = server.start().client
                for start in range(0, len(items), size):
                    batch = items[start : start + size]
                    client.learn([item.path for item in batch], [item.label for item in batch], wait=True)
                emit(
                    seed=seed,
                    images_a_request=size,
                    accuracy=accuracy(client, [item for item in test if item.label in classes]),
                )


@app.command()
def drift(data: Path, export: Path) -> None:
    """Five windows of images never learned, against a model that `bench.frozen_view drift` exported."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Server(Path(folder), from_export=export.resolve())) as server,
    ):
        client = server.start().client
        known = {each.label for each in client.classes()}
        items = read_labeled(data / "train")
        train = [[item for item in items if item.label == label][60:] for label in sorted(known)]
        paths = np.random.default_rng(1).permutation([item.path for members in train for item in members])
        for window in range(5):
            client.predict(list(paths[256 * window : 256 * (window + 1)]))
            emit(**client.drift().model_dump())


if __name__ == "__main__":
    app()
