"""One server under pressure: many models, and requests that are made to be costly."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import typer

from bench.common import emit
from bench.speed import workload
from bench.speed.load import request, send_for
from bench.speed.servers import BODIES, PHOTOS, predict_for
from bench.speed.timing import machine, medians
from streamalign_client import Client
from tests.support.hostile import blank_png, leaving
from tests.support.processes import Server

app = typer.Typer(callback=lambda: emit(**machine()))


@contextlib.contextmanager
def fresh_server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Server(Path(name), device="cpu")) as server:
        server.start().client.learn(PHOTOS[:8], workload.labels(8, 2), wait=True)
        yield server


def megabytes(server: Server) -> float:
    return sum(each.memory_info().rss for each in (psutil.Process(server.process.pid), *server.children())) / 1e6


@app.command()
def models(count: int = 50, images: int = 100, rounds: int = 5, duration: float = 4) -> None:
    """Memory for each model, Redis included; the rate over all of them beside one's; and a kill -9."""
    names, photos = [f"line-{at}" for at in range(count)], [workload.photo(seed, (200, 200)) for seed in range(images)]
    with fresh_server() as server:
        predict_for(server.port, 16, 1)
        before = megabytes(server)
        for name in names:
            server.client.create_model(name)
            with Client(server.url, model=name) as client:
                client.learn(photos, [f"{name} {at % 4}" for at in range(images)], wait=True)
                client.predict(photos[:1])
        emit(models=count, megabytes_each=(megabytes(server) - before) / count)
        spread = [request(BODIES[at % 16], f"/models/{name}/predict") for at, name in enumerate(names)]
        loads = {"one": spread[:1], "all": spread}
        rates = medians(
            {name: lambda each=each: send_for(server.port, each, 16, duration).rate for name, each in loads.items()},
            rounds,
        )
        emit(**rates, all_to_one=rates["all"] / rates["one"])
        server.kill()
        started = time.monotonic()
        server.start()
        emit(restart_seconds=time.monotonic() - started, megabytes_each=(megabytes(server) - before) / count)
        for name in names:
            with Client(server.url, model=name) as client:
                assert {each.label: each.samples for each in client.classes()} == {
                    f"{name} {at}": images // 4 for at in range(4)
                }
        emit(models_that_came_back=count)


@app.command()
def hostile(duration: float = 8, room_gb: float = 1.5) -> None:
    """A small prediction's time beside each costly request, with the address space capped."""
    flood = json.dumps({"images": [0] * 6_000_000}, separators=(",", ":")).encode()
    with fresh_server() as server, ThreadPoolExecutor() as pool:
        predict_for(server.port, 1, 1)
        idle, process = predict_for(server.port, 1, duration, 0.05), psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + int(room_gb * 1e9), psutil.RLIM_INFINITY))

        def report(name: str) -> None:
            busy = predict_for(server.port, 1, duration, 0.05)
            ratios = {f"p{at}_to_idle": busy.milliseconds(at) / idle.milliseconds(at) for at in (50, 99)}
            emit(beside=name, idle_ms=idle.milliseconds(50), **ratios, megabytes=megabytes(server))

        def flood_for(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                assert (
                    server.http.post(
                        "/predict", content=flood, headers={"Content-Type": "application/json"}
                    ).status_code
                    == 413
                )

        flooding = pool.submit(flood_for, duration)
        report("12 MB of JSON zeros, again and again")
        flooding.result()
        with leaving(server.port, [blank_png(8900)] * 256):
            report("256 RGBA PNGs of 8900×8900")
        report("the same, after their client has left")


if __name__ == "__main__":
    app()
