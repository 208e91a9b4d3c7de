"""HTTP load from plain threads, which take little of the cores that they share with the server."""

import base64
import contextlib
import http.client
import itertools
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from bench.speed.workload import photo

BODIES = [json.dumps({"images": [base64.b64encode(photo(seed)).decode()]}).encode() for seed in range(16)]


@dataclass
class Tally:
    ends: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    shed: int = 0

    @property
    def rate(self) -> float:
        """Answers a second. They come in batches, so this is the slope of their count over time."""
        return float(1 / np.polyfit(range(len(self.ends)), sorted(self.ends), 1)[0])

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))


@contextlib.contextmanager
def predicting(port: int, clients: int, pause: float = 0) -> Iterator[Tally]:
    """Each client sends one image at a time, and rests for `pause` on average between them."""
    tally, stop = Tally(), threading.Event()

    def client(seed: int) -> None:
        random = np.random.default_rng(seed)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for body in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(BODIES)):
                started = time.perf_counter()
                connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                content = response.read()
                if response.status == 429:
                    tally.shed += 1
                    stop.wait(float(response.headers["Retry-After"]))
                    continue
                assert response.status == 200, content
                tally.ends.append(time.perf_counter())
                tally.latencies.append(time.perf_counter() - started)
                stop.wait(random.uniform(0, 2 * pause))

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, seed) for seed in range(clients)]
        try:
            yield tally
        finally:
            stop.set()
    for each in running:
        each.result()


def predict_for(port: int, clients: int, duration: float, pause: float = 0) -> Tally:
    with predicting(port, clients, pause) as tally:
        time.sleep(duration)
    return tally
