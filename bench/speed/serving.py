"""The server over HTTP on a CPU, beside LitServe and the baselines."""

import contextlib
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import typer

from bench.common import emit, engine_for
from bench.speed import workload
from bench.speed.baselines import bare_pass, research_recipe
from bench.speed.servers import BATCH, Load, fresh, learning_rate, litserve, ours, predict_for, teach
from bench.speed.timing import machine, medians, seconds
from streamalign import Bundle
from tests.support.processes import Server

app = typer.Typer(callback=lambda: emit(**machine()))
CLIENTS = 16


@app.command()
def predict(
    peer: list[str],
    shape: str = "",
    workers: int = 0,
    threads: int = 0,
    precision: str = "auto",
    clients: int = CLIENTS,
    rounds: int = 5,
    duration: float = 6,
) -> None:
    """Requests a second and their p99, beside LitServe under each PEER's options, such as "tuned batch=8"."""
    engine = engine_for(workload.random_bundle(shape) if shape else None, precision=precision)
    env = {"OMP_NUM_THREADS": str(threads)} if threads else {}
    with contextlib.ExitStack() as stack:
        loads: dict[str, Load] = {
            "ours": functools.partial(predict_for, stack.enter_context(ours(engine, workers=workers, env=env)).port)
        }
        loads |= {each: stack.enter_context(litserve(f"shape={shape}", *each.split())) for each in peer}
        for load in loads.values():
            load(clients, 0.5)
        turns = [{name: load(clients, duration) for name, load in loads.items()} for _ in range(rounds)]
    rates = {name: statistics.median(turn[name].rate for turn in turns) for name in loads}
    for name, rate in rates.items():
        p99 = statistics.median(turn[name].milliseconds(99) for turn in turns)
        emit(server=name, a_second=rate, p99_ms=p99, ours_to_this=rates["ours"] / rate)


@app.command()
def inspect(rounds: int = 3, duration: float = 8) -> None:
    """An inspection model of 128 good frames and 8 defects, beside the bare pass at the size that it sees."""
    engine = engine_for(good=["good"])
    photos = [workload.photo(seed) for seed in range(1000, 1136)]
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Server(Path(name), {"good": ["good"]})) as server:
        server.start().client.wait(teach(server, [(photos, ["good"] * 128 + ["scratch"] * 8)]), 600)
        contestants = {
            "bare": bare_pass(engine.bundle.encoder, torch.device("cpu"), duration, engine.framing.shape(480, 640)),
            "inspect": lambda: predict_for(server.port, 8, duration).rate,
        }
        rates = medians(contestants, rounds)
    emit(**rates, to_bare=rates["inspect"] / rates["bare"])


@app.command()
def learn(rounds: int = 3, research: bool = True) -> None:
    """From the first request to the last update applied. A round is 1,024 images, so it holds one full audit."""
    encoder, cpu = Bundle.default().encoder, torch.device("cpu")
    with ours(engine_for()) as server:
        contestants = {
            "bare": bare_pass(encoder, cpu, 6),
            "learn": lambda: learning_rate(server, 16),
        } | ({"research": research_recipe(encoder, cpu, BATCH)} if research else {})
        rates = medians(contestants, rounds)
    emit(**rates, **{f"to_{name}": rates["learn"] / rate for name, rate in rates.items() if name != "learn"})


@app.command()
def both(duration: float = 40) -> None:
    """Predictions beside a learner that runs flat out, and overload."""
    with ours(engine_for(), max_queued_predictions=32) as server:
        predict_for(server.port, 1, 1)
        idle = predict_for(server.port, 1, duration, pause=0.2)
        last = teach(server, fresh(40))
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
        full = predict_for(server.port, CLIENTS, 3 * duration)
        learned = BATCH * (server.client.model().version - middle) / (3 * duration)
        emit(predicted_a_second=full.rate, learned_a_second=learned)
        assert server.client.model().version < last, "the learner ran out of work; shorten --duration"
        over = predict_for(server.port, 96, 8)
        emit(clients=96, answered=len(over.ends), shed=over.shed, p99_ms=over.milliseconds(99))


@app.command()
def start(rounds: int = 3) -> None:
    """Seconds from the command to /readyz after a clean stop, and for --help."""
    with ours(engine_for()) as server:
        server.client.wait(teach(server, fresh(1)))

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
