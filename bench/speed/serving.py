"""The server over HTTP on a CPU, beside LitServe and the baselines."""

import contextlib
import functools
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import psutil
import torch
import typer

from bench.common import emit, engine_for
from bench.speed import workload
from bench.speed.baselines import bare_pass, research_recipe
from bench.speed.load import Tally, predict_for, predicting
from bench.speed.timing import machine, medians, seconds
from streamalign import Bundle, storage
from streamalign.export import Export
from tests.support.processes import Server, free_port, until

app = typer.Typer(callback=lambda: emit(**machine()))
Load = Callable[[int, float], Tally]  # so many clients, for so many seconds
CLIENTS, BATCH = 16, 64
PHOTOS = [workload.photo(seed) for seed in range(BATCH)]


@contextlib.contextmanager
def ours(method: str = "guarded", **settings: Any) -> Iterator[Server]:
    engine = engine_for(method=method)
    with tempfile.TemporaryDirectory() as name:
        export = Path(name, "model")
        export.write_bytes(storage.dumps(Export(engine.bundle, engine.config, workload.mature(engine))))
        with contextlib.closing(Server(Path(name), device="cpu", **settings)) as server:
            assert bool(server.start(from_export=export).client.model().mix["adapted"]) == (method == "guarded")
            yield server


@contextlib.contextmanager
def litserve(*options: str) -> Iterator[Load]:
    """An idle LitServe polls its queue on a whole core, so it is suspended except in its turn."""
    port = free_port()
    process = psutil.Popen([sys.executable, "-m", "bench.speed.litserve_peer", str(port), *options], stdout=sys.stderr)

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


def teach(server: Server, batches: int) -> int:
    """Queue batches, and return the last one's version."""
    return [server.client.learn(PHOTOS, workload.labels(BATCH, 100, BATCH * at)).version for at in range(batches)][-1]


@app.command()
def predict(rounds: int = 5, duration: float = 6, batch: int = 8, compiled: bool = True) -> None:
    """Images a second for 16 clients, and one client's median latency. The tuned peer also runs compiled."""
    tuned = ["--tuned", "--batch", str(batch)]
    with contextlib.ExitStack() as stack:
        loads: dict[str, Load] = {
            method: functools.partial(predict_for, stack.enter_context(ours(method)).port)
            for method in ("guarded", "memory")
        }
        peers = {"documented": [], "tuned": tuned} | ({"compiled": [*tuned, "--compiled"]} if compiled else {})
        loads |= {name: stack.enter_context(litserve(*options)) for name, options in peers.items()}

        def throughput(load: Load) -> float:
            return load(CLIENTS, duration).rate

        def latency(load: Load) -> float:
            return load(1, duration / 3).milliseconds(50)

        for load in loads.values():
            load(CLIENTS, 0.5)
        rates, waits = (
            medians({name: functools.partial(measure, load) for name, load in loads.items()}, rounds)
            for measure in (throughput, latency)
        )
    for name in loads:
        emit(server=name, images_a_second=rates[name], one_client_ms=waits[name])
    best = [name for name in peers if name != "documented"]
    emit(
        guarded_to_documented=rates["guarded"] / rates["documented"],
        guarded_to_tuned=rates["guarded"] / max(rates[name] for name in best),
        memory_to_tuned=rates["memory"] / max(rates[name] for name in best),
        latency_to_tuned=waits["guarded"] / min(waits[name] for name in best),
    )


@app.command()
def learn(rounds: int = 3) -> None:
    """From the first request to the last update applied. A round is 1,024 images, so it holds one full audit."""
    encoder, cpu = Bundle.default().encoder, torch.device("cpu")
    with ours() as server:
        contestants = {
            "bare": bare_pass(encoder, cpu, 6),
            "learn": lambda: 16 * BATCH / seconds(lambda: server.client.wait(teach(server, 16))),
            "research": research_recipe(encoder, cpu, BATCH),
        }
        rates = medians(contestants, rounds)
    emit(**rates, to_bare=rates["learn"] / rates["bare"], to_research=rates["learn"] / rates["research"])


@app.command()
def both(duration: float = 40) -> None:
    """Predictions beside a learner that runs flat out, and overload."""
    with ours(max_queued_predictions=32) as server:
        predict_for(server.port, 1, 1)
        idle = predict_for(server.port, 1, duration, pause=0.2)
        last = teach(server, 40)
        first = server.client.model().version
        busy = predict_for(server.port, 1, duration, pause=0.2)
        middle = server.client.model().version
        emit(
            requests=len(busy.ends),
            idle_p99_ms=idle.milliseconds(99),
            learning_p99_ms=busy.milliseconds(99),
            ratio=busy.milliseconds(99) / idle.milliseconds(99),
            learned_a_second=BATCH * (middle - first) / duration,
        )
        with predicting(server.port, CLIENTS) as full:
            server.client.wait(middle + 1)
            learned = BATCH / seconds(lambda: server.client.wait(middle + 2))
        emit(predicted_a_second=full.rate, learned_a_second=learned)
        assert server.client.model().version < last, "the learner ran out of work; shorten --duration"
        over = predict_for(server.port, 96, 8)
        emit(clients=96, answered=len(over.ends), shed=over.shed, p99_ms=over.milliseconds(99))


@app.command()
def start(rounds: int = 3) -> None:
    """Seconds from the command to /readyz after a clean stop, and for --help."""
    with ours() as server:
        server.client.wait(teach(server, 1))

        def restart() -> float:
            server.stop()
            started = time.perf_counter()
            server.start()
            return time.perf_counter() - started

        command = [Path(sys.executable).with_name("streamalign"), "--help"]
        show_help = functools.partial(subprocess.run, command, capture_output=True, check=True)
        emit(**medians({"restart": restart, "help": lambda: seconds(show_help)}, rounds))


if __name__ == "__main__":
    app()
