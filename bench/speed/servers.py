"""Our server and LitServe as processes, and the requests that both take."""

import base64
import contextlib
import functools
import itertools
import json
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import psutil

from bench.common import require
from bench.speed import workload
from bench.speed.load import Tally, request, send_for
from bench.speed.timing import seconds
from streamalign import storage
from streamalign.export import Export
from streamalign.model.engine import Engine
from tests.support.processes import Server, free_port, until

Load = Callable[[int, float], Tally]  # so many clients, for so many seconds
Batch = tuple[list[bytes], list[str]]
BATCH = 64
PHOTOS = [workload.photo(seed) for seed in range(BATCH)]
BODIES = [json.dumps({"images": [base64.b64encode(photo).decode()]}).encode() for photo in PHOTOS[:16]]
_firsts = itertools.count(BATCH, BATCH)


def predict_for(port: int, clients: int, duration: float, pause: float = 0) -> Tally:
    return send_for(port, [*map(request, BODIES)], clients, duration, pause)


def fresh(batches: int, size: int = BATCH) -> list[Batch]:
    """Photos that no server has had, since it skips a file that it knows."""
    firsts = [next(_firsts) for _ in range(batches)]
    return [([*map(workload.photo, range(first, first + size))], workload.labels(size, 100, first)) for first in firsts]


def teach(server: Server, batches: list[Batch]) -> int:
    """Queue batches, and return the last one's version."""
    return [server.client.learn(*each).version for each in batches][-1]


def learning_rate(server: Server, batches: int, senders: int = 1) -> float:
    """Images a second, from the first request to the last update applied."""
    ready = fresh(batches)
    with ThreadPoolExecutor(senders) as pool:
        sent = functools.partial(pool.map, lambda each: teach(server, [each]), ready)
        return BATCH * batches / seconds(lambda: server.client.wait(max(sent())))


def require_graphs(server: Server) -> None:
    require("\nstreamalign_failed_graphs 0.0\n" in server.http.get("/metrics").text, server.output)


@contextlib.contextmanager
def ours(engine: Engine, **settings: Any) -> Iterator[Server]:
    """With a model at its slowest. Its labels mean nothing, so its adapter would soon rest."""
    config = engine.config.model_copy(update={"rest_after": 0})
    with tempfile.TemporaryDirectory() as name:
        export = Path(name, "model")
        export.write_bytes(storage.dumps(Export(engine.bundle, config, workload.mature(engine))))
        with contextlib.closing(Server(Path(name), device=engine.backbone.device, **settings)) as server:
            mix = server.start(from_export=export).client.model().mix
            assert bool(mix["adapted"]) == (engine.config.method == "guarded")
            yield server


@contextlib.contextmanager
def litserve(*options: str) -> Iterator[Load]:
    """An idle LitServe polls its queue on a whole core, so it is suspended except in its turn."""
    port = free_port()
    process = psutil.Popen(
        [sys.executable, "-m", "bench.speed.litserve_peer", str(port), *(f"--{each}" for each in options)],
        stdout=sys.stderr,
    )

    def ready() -> bool:
        assert process.poll() is None, "LitServe did not start"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        return False

    def send(number: signal.Signals) -> None:
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.send_signal(number)

    def load(clients: int, duration: float) -> Tally:
        send(signal.SIGCONT)
        tally = predict_for(port, clients, duration)
        send(signal.SIGSTOP)
        return tally

    try:
        until(ready, 900)
        send(signal.SIGSTOP)
        yield load
    finally:
        send(signal.SIGKILL)
