"""Long runs of what the tests check briefly, on a tiny backbone: faults, and an endless stream."""

import contextlib
import itertools
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch
import typer

from bench.common import emit
from streamalign_client import read_labeled
from tests.support import failovers as failover_run
from tests.support import faults as fault_run
from tests.support import machine, tiny
from tests.support.processes import RedisServer, Server

app = typer.Typer(pretty_exceptions_enable=False)


@app.command()
def faults(count: int = 1000, seed: int = 1, lanes: int = 3, roles: bool = True) -> None:
    """In systems of 50 faults, `lanes` at a time. Fails unless each final state equals that of an undisturbed run.

    With `roles`, every second system has separate roles.
    """
    os.environ["OMP_NUM_THREADS"] = "1"  # for the servers, since a replay is exact only with as many threads
    torch.set_num_threads(1)
    folder, shares = Path(tempfile.mkdtemp()), [min(50, count - start) for start in range(0, count, 50)]
    bundle = tiny.write_bundle(folder / "tiny", depth=3)

    def run(number: int, share: int) -> Counter[str]:
        layout, has_workers = fault_run.Single if number % 2 or not roles else fault_run.Cluster, number % 5 == 1
        models = ("default", "relearning", ("aligned", "memory", "inspection")[number % 3])
        try:
            done = Counter(faults=share) + fault_run.run(
                layout, folder / str(number), bundle, share, number, has_workers, models
            )
        except Exception:
            logging.exception("The system of seed %d failed; its output is in %s", number, folder)
            done = Counter(failed=1)
        emit(seed=number, layout=layout.__name__, workers=has_workers, **done)
        return done

    with ThreadPoolExecutor(lanes) as pool:
        emit(**(total := sum(pool.map(run, itertools.count(seed), shares), Counter[str]())))
    if total["failed"]:
        raise typer.Exit(1)
    shutil.rmtree(folder)


@app.command()
def changes(steps: int = 10_000) -> None:
    """Raises unless each model, and each rebuild, has the expected samples after every step."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(RedisServer(Path(folder)).start()) as redis:
        bundle = tiny.write_bundle(Path(folder, "tiny"))
        done = machine.run(bundle, redis, steps, lambda done: print(done["steps"], "steps", file=sys.stderr))
        emit(**dict(done.most_common()))


@app.command()
def failovers(count: int = 20, seed: int = 1) -> None:
    """With a primary, a replica and a Sentinel. Raises if anything acknowledged is lost, or learned twice."""
    with tempfile.TemporaryDirectory() as folder:
        emit(**failover_run.run(Path(folder), tiny.write_bundle(Path(folder, "tiny")), count, seed))


@app.command()
def soak(updates: int = 20_000) -> None:
    learning = tiny.LEARNING | {"retract_window": 500, "sample_id_window": 500, "audit_every": 1000, "step_size": 32}
    windows = {"report_window": 500, "checkpoint_updates": 200, "snapshot_every": 1000}
    images = [tiny.png(number % 8, number) for number in range(800)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(contextlib.closing(RedisServer(folder / "redis").start()))
        server = Server(folder, learning, bundle=tiny.write_bundle(folder / "tiny"), redis_url=redis.url, **windows)
        client, process = (
            stack.enter_context(contextlib.closing(server)).start().client,
            psutil.Process(server.process.pid),
        )
        for start in range(0, updates, updates // 10):
            started, cpu, sizes = time.monotonic(), sum(process.cpu_times()[:2]), []
            for number in range(start, start + updates // 10):
                client.learn([images[number % len(images)]], [number % 8], [number], wait=number % 50 == 49)
                if number % 50 == 49:
                    sizes.append(redis.client.info("memory")["used_memory"])
            emit(
                updates=number + 1,
                ms_an_update=10_000 * (time.monotonic() - started) / updates,
                cpu_ms_an_update=10_000 * (sum(process.cpu_times()[:2]) - cpu) / updates,
                resident_mb=process.memory_info().rss / 2**20,
                redis_mb=statistics.median(sizes) / 2**20,
                disk_mb=sum(path.stat().st_size for path in server.data_dir.rglob("*") if path.is_file()) / 2**20,
            )


@app.command()
def idle(models: int = 100, seconds: float = 60) -> None:
    """What idle models append to Redis's file."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(contextlib.closing(RedisServer(folder / "redis").start()))
        bundle, learning = tiny.write_bundle(folder / "tiny"), tiny.LEARNING | {"method": "memory"}
        for name, url, files in (("external", redis.url, "redis"), ("embedded", None, "embedded/data/redis")):
            with contextlib.closing(Server(folder / name, learning, bundle=bundle, redis_url=url)) as server:
                server.start()
                for number in range(models - 1):
                    server.client.create_model(f"line{number}", learning)
                sizes = []
                for wait in (5, seconds):
                    time.sleep(wait)
                    sizes.append(sum(path.stat().st_size for path in (folder / files).rglob("*.aof")))
                emit(redis=name, models=models, mb_a_day=(sizes[1] - sizes[0]) * 86_400 / seconds / 1e6)


@app.command()
def takeover(data: Path) -> None:
    """With the default backbone: kill a busy learner, and time its standby to the next applied update."""
    items = read_labeled(data / "train")[::97]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(contextlib.closing(RedisServer(folder / "redis").start()))
        roles = enumerate(("api", "api", "learner", "learner"))
        servers = [Server(folder / str(number), role=role, redis_url=redis.url) for number, role in roles]
        for server in servers:
            stack.enter_context(contextlib.closing(server)).launch()
        first, second, *learners = (server.wait() for server in servers)
        for start in range(0, 96, 8):
            batch = items[start : start + 8]
            version = first.client.learn(
                [item.path for item in batch], [item.label for item in batch], wait=True
            ).version
        next(each for each in learners if fault_run.is_leading(each)).kill()
        killed, statuses = time.monotonic(), []
        second.client.learn([items[-1].path], [items[-1].label])
        while first.client.model().version == version:
            statuses += [
                each.http.post("/predict", content=items[0].path.read_bytes()).status_code for each in (first, second)
            ]
            time.sleep(0.5)
        emit(seconds=time.monotonic() - killed, predictions=len(statuses), failed=sum(each != 200 for each in statuses))


if __name__ == "__main__":
    app()
