"""A record of 200,000 predictions: python -m bench.line.scale

They are added beside a running server, as a replica adds them, each with a small picture of its own.
"""

import contextlib
import socket
import time
from typing import Any

import psutil

from bench.line.common import say, serving
from bench.speed.workload import photo
from deploy.checks.common import require
from streamalign.memory.sources import KeptImage
from streamalign_server.settings import ServerSettings
from streamalign_server.store.connection import connect
from streamalign_server.store.images import Images
from streamalign_server.store.keyspace import Keyspace
from streamalign_server.store.log import Log
from streamalign_server.store.record import PredictionRecord, Recorded
from tests.support.processes import Server, until

RECORDS, AT_ONCE, STEPS, LISTENERS = 200_000, 500, 4, 20


def timed(server: Server, path: str, **query: Any) -> float:
    started = time.perf_counter()
    server.http.get(path, params=query).raise_for_status()
    return time.perf_counter() - started


def main() -> None:
    picture, started = photo(0, (64, 48)), time.time()
    with serving() as server, connect(f"unix://{server.data_dir}/redis/redis.sock") as client:
        server.client.learn([photo(seed) for seed in range(8)], [f"kind {at}" for at in range(8)], wait=True)
        log, settings = Log(Keyspace(client, "default"), server.client.model().model_id), ServerSettings()
        record = PredictionRecord(log, Images(log, server.data_dir / "images", settings), settings)
        (model,) = record.find([server.client.predict([picture], keep=True).predictions[0].id], with_features=True)
        assert model

        def megabytes() -> float:
            return psutil.Process(server.process.pid).memory_info().rss / 1e6

        def add(numbers: range) -> None:
            files, rows = {}, []
            for number in numbers:
                image = KeptImage.of(file := picture + str(number).encode())
                files[image.digest] = file
                answer = model.answer | {"verdict": "pass" if number % 10 else "reject", "label": f"kind {number % 8}"}
                rows.append(Recorded(image.file, time.time(), f"{number}.jpg", 1, image, answer, "set", model.features))
            record.add(rows, files)

        memory = []
        for step in range(STEPS):
            for first in range(step * RECORDS // STEPS, (step + 1) * RECORDS // STEPS, AT_ONCE):
                add(range(first, first + AT_ONCE))
            until(lambda: not client.exists(log.key("claims")), 600)  # the sweep has seen them
            total, middle = server.client.predictions().total, (started + time.time()) / 2
            pages = [{}, {"offset": total - 100}, {"verdict": "reject", "label": "kind 2"}, {"until": middle}]
            slowest = max(timed(server, "/predictions", **query) for query in (*pages, {"limit": 1000}))
            memory.append(megabytes())
            redis = client.info("memory")["used_memory"] / 1e6
            say(records=total, slowest_page_seconds=slowest, server_mb=memory[-1], redis_mb=redis)
            require(slowest < 1, "a page took a second")
        require(total > RECORDS, "the record dropped some")

        before, lines = time.perf_counter(), 0
        with server.http.stream("GET", "/predictions.csv") as response:
            lines = sum(chunk.count(b"\n") for chunk in response.iter_bytes())
        say(csv_rows=lines - 1, seconds=time.perf_counter() - before, server_mb=megabytes())
        require(lines - 1 == total, "the CSV lacks rows")

        def heard_after() -> float:
            last, before = server.client.predictions(limit=1).last_event_id, time.perf_counter()
            id_ = server.client.predict([picture], keep=True).predictions[0].id
            with contextlib.closing(server.client.events(last)) as events:
                require(next(events).data["id"] == id_, "another event came")
            return time.perf_counter() - before

        alone = min(heard_after() for _ in range(10))
        with contextlib.ExitStack() as stack:
            for _ in range(LISTENERS):
                idle = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                idle.sendall(b"GET /events?after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n")
            until(lambda: psutil.Process(server.process.pid).cpu_percent(1) < 5, 300)  # their buffers are full
            beside = min(heard_after() for _ in range(10))
            say(stalled_listeners=LISTENERS, predict_and_hear_seconds=beside, alone=alone, server_mb=megabytes())
        memory.append(megabytes())
        require(max(memory) - memory[0] < 50, "the server's memory grew")

        server.client.erase([server.client.predictions(offset=RECORDS // 2, limit=1).predictions[0].id], wait=True)
        require(server.client.predictions().total == total + 19, "the erase took not exactly one")
    print("PASSED")


if __name__ == "__main__":
    main()
