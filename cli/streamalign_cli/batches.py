"""Images in batches that fit the server's limits, several at a time, going on past those that cannot be read."""

import gc
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import TypeVar

from streamalign_cli import terminal
from streamalign_client import Item, ReadError, ServerError
from streamalign_data import Loaded as Loaded

logger = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")
Skip = Callable[[Item, str], None]

IN_FLIGHT = 4
BATCH_BYTES, _FLIGHT_BYTES = 32 << 20, 64 << 20
_COLLECT_BYTES = 8 << 20
_PART_OVERHEAD = 2048


Batch = list[Loaded]


def warn_skipped(item: Item, reason: str) -> None:
    logger.warning("Skipping %s: %s", terminal.plain(item.location), reason)


def answered(
    items: Iterable[Item], ask: Callable[[Batch], R], limits: dict[str, int], skip: Skip, size: int = 32
) -> Iterator[tuple[Batch, R]]:
    """Each batch with its answer, in order. Only `ask` runs in other threads."""
    return send(group(load(items, limits, skip), size, limits), ask, skip)


def load(items: Iterable[Item], limits: dict[str, int], skip: Skip) -> Iterator[Loaded]:
    most = limits["max_body_bytes"] - _PART_OVERHEAD

    def read(item: Item) -> tuple[Item, Loaded | str]:
        try:
            if item.size() <= most and _bytes([image := item.load()]) <= limits["max_body_bytes"]:
                return item, image
        except ReadError as error:
            return item, str(error).removeprefix(f"cannot read {item.location}: ")
        return item, f"it is over the server's limit of {limits['max_body_bytes']:,} bytes"

    for item, image in in_flight(read, items):
        if isinstance(image, str):
            skip(item, image)
        else:
            yield image


def group(images: Iterable[Loaded], size: int, limits: dict[str, int], room: int = BATCH_BYTES) -> Iterator[Batch]:
    size, room = min(size, limits["max_images"]), min(room, limits["max_body_bytes"])
    batch: Batch = []
    used = 0
    for image in images:
        needed = _bytes([image])
        if batch and (len(batch) == size or used + needed > room):
            yield batch
            batch, used = [], 0
        batch.append(image)
        used += needed
    if batch:
        yield batch


def send(
    batches: Iterable[Batch], ask: Callable[[Batch], R], skip: Skip, count: int = IN_FLIGHT
) -> Iterator[tuple[Batch, R]]:
    """The server refuses a batch whole and names its bad items, so it is sent again without them."""

    def attempt(batch: Batch) -> tuple[list[tuple[Item, str]], tuple[Batch, R] | None]:
        refused: list[tuple[Item, str]] = []
        while batch:
            try:
                return refused, (batch, ask(batch))
            except ServerError as error:
                bad = {each.index: each.detail for each in error.errors if each.index is not None}
                if not bad:
                    raise
                refused += [(batch[index].item, detail) for index, detail in bad.items()]
                batch = [each for index, each in enumerate(batch) if index not in bad]
        return refused, None

    for refused, answer in in_flight(attempt, _collecting(batches), count, _bytes):
        for item, reason in refused:
            skip(item, reason)
        if answer:
            yield answer


def in_flight(
    work: Callable[[T], R], jobs: Iterable[T], count: int = IN_FLIGHT, weigh: Callable[[T], int] = lambda _: 0
) -> Iterator[R]:
    """The results in the order of the jobs. With a `count` of 1, the next job is made ready while one runs."""
    running: deque[tuple[AsyncResult[R], int]] = deque()
    with ThreadPool(count) as pool:  # unlike an executor's, its threads do not hold up Ctrl-C while they retry
        for job in jobs:
            weight = weigh(job)
            while running and (len(running) == count or weight + sum(each for _, each in running) > _FLIGHT_BYTES):
                yield running.popleft()[0].get()
            running.append((pool.apply_async(work, (job,)), weight))
        while running:
            yield running.popleft()[0].get()


def _collecting(batches: Iterable[Batch]) -> Iterator[Batch]:
    """A refused request's body stays in a cycle with its error, and the collector counts objects, not bytes."""
    waste = 0
    for batch in batches:
        if waste > _COLLECT_BYTES:
            waste = 0
            gc.collect()
        waste += _bytes(batch)
        yield batch


def _bytes(batch: Batch) -> int:
    return sum(len(each.content) + len(str(each.marks or "")) + _PART_OVERHEAD for each in batch)
