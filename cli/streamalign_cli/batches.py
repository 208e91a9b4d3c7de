"""Files in batches that fit the server's limits, going on past those that it cannot read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from streamalign_client import ServerError

T = TypeVar("T")
R = TypeVar("R")
Skip = Callable[[Path, str], None]

_COMFORTABLE_BYTES = 128 << 20
_PART_OVERHEAD = 2048


def cut(
    items: Iterable[T], path: Callable[[T], Path], size: int, limits: dict[str, int], skip: Skip
) -> Iterator[list[T]]:
    size, room = min(size, limits["max_images"]), min(_COMFORTABLE_BYTES, limits["max_body_bytes"])
    batch: list[T] = []
    used = 0
    for item in items:
        try:
            path(item).open("rb").close()
            needed = path(item).stat().st_size + _PART_OVERHEAD
        except (OSError, ValueError) as error:
            skip(path(item), getattr(error, "strerror", None) or str(error))
            continue
        if needed > limits["max_body_bytes"]:
            skip(path(item), f"it is over the server's limit of {limits['max_body_bytes']:,} bytes")
            continue
        if batch and (len(batch) == size or used + needed > room):
            yield batch
            batch, used = [], 0
        batch.append(item)
        used += needed
    if batch:
        yield batch


def send_readable(
    batch: Sequence[T], path: Callable[[T], Path], send: Callable[[Sequence[T]], R], skip: Skip
) -> tuple[Sequence[T], R] | None:
    """The server refuses a batch whole and names its bad items, so send it again without them."""
    while batch:
        try:
            return batch, send(batch)
        except ServerError as error:
            bad = {each.index: each.detail for each in error.errors if each.index is not None}
            if not bad:
                raise
            for index, detail in bad.items():
                skip(path(batch[index]), detail)
            batch = [item for index, item in enumerate(batch) if index not in bad]
    return None
