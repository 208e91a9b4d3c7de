"""What makes a server capture new graphs and drop old ones, while it answers."""

import contextlib
import json
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.common import emit, require
from bench.speed import workload
from bench.speed.servers import fresh, require_graphs
from streamalign import Bundle
from streamalign_client import Client
from tests.support.processes import Server, until

_LEVELS = {"dark": (0, 64), "light": (191, 255)}  # classes that even random weights tell apart
_LARGE = (1280, 960)


def changes_under_load(bundle: Bundle, second: Bundle, device: str) -> None:
    """Each model is asked all the time from its first batch on, and no answer may change."""
    pause = 2 if device == "cpu" else 0  # or its learner would hardly get a turn
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bundle.save(folder / "first")
        second.save(folder / "second")
        bundles = json.dumps({"second": str(folder / "second")})
        server = Server(folder, bundle=folder / "first", bundles=bundles, device=device)
        stack.callback(server.close)
        server.start()

        def add(name: str, size: tuple[int, int] = (640, 480), **learning: object) -> Client:
            server.client.create_model(name, learning)
            client = stack.enter_context(Client(server.url, model=name))
            client.learn(*_shaded(range(24), size), wait=True)
            stack.enter_context(_asked(client, name, *_shaded(range(24, 27), size), pause))
            return client

        growing = add("growing")
        for number, (photos, _) in enumerate(fresh(4)):  # past 64, 128 and 256 rows
            growing.learn(photos, [f"{number}-{row}" for row in range(len(photos))], wait=True)
        add("second", bundle="second")
        add("tiles", _LARGE, bundle="second", good=["dark"], image_size=1024, false_reject_rate=0.001)
        growing.relearn({"bundle": "second", "image_size": 112}, wait=True)
        until(lambda: not growing.model().relearning, 900)
        require(growing.model().learning["image_size"] == 112, server.output)
        growing.learn(*_shaded(range(30, 46), (640, 480)), wait=True)
        require_graphs(server)


def _shaded(seeds: range, size: tuple[int, int]) -> tuple[list[bytes], list[str]]:
    pairs = [(workload.photo(seed, size, levels), label) for seed in seeds for label, levels in _LEVELS.items()]
    return [photo for photo, _ in pairs], [label for _, label in pairs]


@contextlib.contextmanager
def _asked(client: Client, name: str, photos: list[bytes], labels: list[str], pause: float) -> Iterator[None]:
    """In batches of every size, so that each needs its graphs."""
    stop = threading.Event()

    def ask() -> int:
        requests = 0
        while requests < len(photos) or not stop.wait(pause):
            count, requests = 1 + requests % len(photos), requests + 1
            found = [each.label for each in client.predict(photos[:count]).predictions]
            require(found == labels[:count], f"the model {name!r} answered {found} for {labels[:count]}")
        return requests

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            stop.set()
        emit(model=name, right_answers_to_requests=asking.result())
