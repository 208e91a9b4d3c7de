"""HTTP load on a server of ours on this machine, from bare sockets, which take little of the cores that they share."""

import contextlib
import heapq
import itertools
import multiprocessing
import random
import re
import selectors
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np

_CLIENTS_A_PROCESS = 128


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


def request(body: bytes, path: str = "/predict", kind: str = "application/json") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def send_for(port: int, requests: Sequence[bytes], clients: int, duration: float, pause: float = 0) -> Tally:
    """Each client sends one request at a time, and rests for `pause` on average between them."""
    if (processes := -(-clients // _CLIENTS_A_PROCESS)) == 1:
        return _send_for(port, requests, clients, duration, pause)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        parts = [
            pool.submit(_send_for, port, requests, clients // processes, duration, pause) for _ in range(processes)
        ]
        tallies = [part.result() for part in parts]
    ends, latencies = ([value for each in tallies for value in getattr(each, name)] for name in ("ends", "latencies"))
    return Tally(ends, latencies, sum(each.shed for each in tallies))


def _send_for(port: int, requests: Sequence[bytes], clients: int, duration: float, pause: float) -> Tally:
    tally, turns, deadline = Tally(), itertools.cycle(requests), time.monotonic() + duration
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(clients)]
        for at, each in enumerate(sockets):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(each, selectors.EVENT_READ, at)
        due, waiting = [(0.0, at) for at in range(clients)], dict[int, tuple[float, bytes]]()
        while due or waiting:
            while due and due[0][0] <= time.monotonic():
                waiting[at := heapq.heappop(due)[1]] = time.monotonic(), b""
                sockets[at].sendall(next(turns))
            for key, _ in selector.select(max(due[0][0] - time.monotonic(), 0) if due else 120):
                at, received = key.data, sockets[key.data].recv(1 << 16)
                if at not in waiting:  # the server has closed a connection that is done with
                    selector.unregister(sockets[at])
                    continue
                assert received, "the server hung up"
                started, answer = waiting[at] = waiting[at][0], waiting[at][1] + received
                head, gap, body = answer.partition(b"\r\n\r\n")
                if not gap or len(body) < int(re.findall(rb"(?i)content-length: (\d+)", head)[0]):
                    continue
                del waiting[at]
                now, is_shed = time.monotonic(), head[9:12] == b"429"
                assert is_shed or head[9:11] == b"20", answer
                tally.shed += is_shed
                if not is_shed:
                    tally.ends.append(now)
                    tally.latencies.append(now - started)
                if now < deadline:
                    heapq.heappush(due, (now + (1 if is_shed else random.uniform(0, 2 * pause)), at))
    return tally
