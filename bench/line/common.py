"""What the checks of the line share."""

import contextlib
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

from tests.support.processes import Server


@contextlib.contextmanager
def serving(learning: dict[str, Any] | None = None, **settings: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Server(Path(name), learning, **settings)) as server:
        yield server.start()


def cpu_seconds(server: Server) -> float:
    """Of this process and the server, with its Redis and workers."""
    processes = [psutil.Process(server.process.pid), *server.children()]
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in processes)


def in_turns(
    server: Server, contestants: Mapping[str, Callable[[], object]], rounds: int, images: int
) -> dict[str, dict[str, float]]:
    """Images for each second on the clock, and of CPU time. A call sends `images`, and the first round warms up."""
    clock, cpu = Counter[str](), Counter[str]()
    for number in range(rounds + 1):
        for name in sorted(contestants, reverse=bool(number % 2)):
            used, started = cpu_seconds(server), time.perf_counter()
            contestants[name]()
            clock[name] += (time.perf_counter() - started) * bool(number)
            cpu[name] += (cpu_seconds(server) - used) * bool(number)
    return {name: {"clock": rounds * images / clock[name], "cpu": rounds * images / cpu[name]} for name in contestants}


def compare(what: str, rates: Mapping[str, Mapping[str, float]], base: str) -> bool:
    """Whether each keeps nine tenths of the base's rate, by CPU time, which other programs do not disturb."""
    for name, own in rates.items():
        shares = {f"share_by_{kind}": rate / rates[base][kind] for kind, rate in own.items()}
        say(what=what, how=name, images_a_second=own["clock"], images_a_cpu_second=own["cpu"], **shares)
    return all(each["cpu"] >= 0.9 * rates[base]["cpu"] for each in rates.values())


def say(**figures: Any) -> None:
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps(rounded), flush=True)
