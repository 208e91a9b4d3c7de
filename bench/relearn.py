"""A model moves to another bundle while labels and predictions keep coming, with a kill -9 in the middle."""

import contextlib
import itertools
import random
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import typer

from bench.common import emit
from streamalign_client import Client, Item, read_labeled
from tests.support.processes import Server, until

BATCH, LATE_BATCH = 64, 8


def teach(client: Client, batches: Sequence[Sequence[Item]], pause: float = 0) -> None:
    for batch in batches:
        client.learn([each.read() for each in batch], [each.label for each in batch], wait=True)
        time.sleep(pause)


def accuracy(client: Client, items: Sequence[Item]) -> float:
    answers = (client.predict([each.read() for each in batch]).predictions for batch in cut(items, BATCH))
    pairs = zip(itertools.chain.from_iterable(answers), items, strict=True)
    return 100 * sum(answer.label == item.label for answer, item in pairs) / len(items)


def cut(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def main(data: Path, old: str = "small", new: str = "base", late: int = 240) -> None:
    """`data` has `train` and `test`. The last `late` training images come during the move."""
    train, test = read_labeled(data / "train"), read_labeled(data / "test")
    random.Random(1).shuffle(train)
    early, meanwhile = cut(train[:-late], BATCH), cut(train[-late:], LATE_BATCH)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Server(Path(folder), bundle=old)) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        teach(client := server.start().client, early)
        is_over, probes = threading.Event(), list[tuple[float, int]]()

        def probe() -> None:
            """With no retry."""
            while not is_over.wait(1):
                try:
                    status = server.http.post("/predict", content=test[0].read()).status_code
                except httpx.TransportError:
                    status = 0
                probes.append((time.monotonic(), status))

        started = time.monotonic()
        client.relearn({"bundle": new}, wait=True)
        jobs = pool.submit(teach, client, meanwhile, 2), pool.submit(probe)
        try:
            until(lambda: (progress := client.model().relearning) and progress.done > len(train) / 4, 3600)
            killed, before = time.monotonic(), client.model()
            server.kill()
            back = server.start() and time.monotonic()
            until(lambda: not client.model().relearning, 3600)
            seconds = time.monotonic() - started
            jobs[0].result()
        finally:
            is_over.set()
        jobs[1].result()
        model, failed = client.model(), [at for at, status in probes if status != 200]
        emit(
            bundle=model.learning["bundle"], seconds=seconds, samples_at_the_kill=before.samples, samples=model.samples
        )
        emit(
            predictions=len(probes),
            failed=len(failed),
            outside_the_restart=sum(not killed < at < back for at in failed),
        )
        emit(restart_seconds=back - killed, accuracy=accuracy(client, test))

        client.create_model("always", {"bundle": new})
        with Client(server.url, model="always") as always:
            teach(always, [*early, *meanwhile])
            emit(samples_from_the_start=always.model().samples, accuracy_from_the_start=accuracy(always, test))


if __name__ == "__main__":
    typer.run(main)
