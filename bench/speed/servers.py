"""Our server and LitServe as processes, and the requests that both take."""

import base64
import contextlib
import json
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import psutil

from bench.speed import workload
from bench.speed.load import Tally, request, send_for
from streamalign import storage
from streamalign.export import Export
from streamalign.model.engine import Engine
from tests.support.processes import Server, free_port, until

Load = Callable[[int, float], Tally]  # so many clients, for so many seconds
BATCH = 64
PHOTOS = [workload.photo(seed) for seed in range(BATCH)]
BODIES = [json.dumps({"images": [base64.b64encode(photo).decode()]}).encode() for photo in PHOTOS[:16]]


def predict_for(port: int, clients: int, duration: float, pause: float = 0) -> Tally:
    return send_for(port, [*map(request, BODIES)], clients, duration, pause)


def teach(server: Server, batches: int) -> int:
    """Queue batches, and return the last one's version."""
    return [server.client.learn(PHOTOS, workload.labels(BATCH, 100, BATCH * at)).version for at in range(batches)][-1]


@contextlib.contextmanager
def ours(engine: Engine, **settings: Any) -> Iterator[Server]:
    """With a model at its slowest."""
    with tempfile.TemporaryDirectory() as name:
        export = Path(name, "model")
        export.write_bytes(storage.dumps(Export(engine.bundle, engine.config, workload.mature(engine))))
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
