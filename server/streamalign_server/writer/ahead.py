"""Work beside the learner's thread: reading the next entries, and making each batch's pictures.

It is only a cache. The writer still reads each entry itself, and uses what is here if it is the same.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.encoder.encoded import Encoded
from streamalign.images import to_png
from streamalign.model.changes import Change
from streamalign.model.engine import Engine
from streamalign_server.store import entries
from streamalign_server.store.consumer import Delivery
from streamalign_server.store.stored import Store

_IMAGES_AHEAD, _ENTRIES_AHEAD = 128, 32
_thread = ThreadPoolExecutor(1, "ahead")


@dataclass
class Prepared:
    data: bytes
    change: Change
    pixels: Tensor | None
    pictures: Future[tuple[dict[int, bytes], list[bytes]]] | None  # thumbnails by digest, and the archive's PNGs
    encoded: Encoded | None = None


class Ahead:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        self._prepared: dict[int, Prepared] = {}
        self._reading: Future[None] | None = None
        # On a CPU a shared pass saves nothing, and its rounding would make a replay differ.
        self.shares_passes = engine.backbone.device.type == "cuda"

    def take(self, delivery: Delivery) -> Prepared:
        for version in [each for each in list(self._prepared) if each < delivery.version]:
            del self._prepared[version]
        found = self._prepared.pop(delivery.version, None)
        if not found or found.data != delivery.data:
            found = self._prepare(delivery.kind, delivery.data, delivery.version)
        if not delivery.is_last and (not self._reading or self._reading.done()):
            self._reading = _thread.submit(self._read, delivery.version + 1)  # its faults are met again in their turn
        return found

    def encoded(self, prepared: Prepared) -> Change:
        """The change, with its images through the trunk already if that lets the next batches share the pass."""
        if self.shares_passes and prepared.pixels is not None and not prepared.encoded:
            batches = [(prepared, prepared.pixels)]
            for _, each in sorted(self._prepared.copy().items()):
                if each.pixels is not None and not each.encoded:
                    if sum(len(pixels) for _, pixels in batches) + len(each.pixels) > _IMAGES_AHEAD:
                        break
                    batches.append((each, each.pixels))
            together, start = self._engine.encode(torch.cat([pixels for _, pixels in batches])), 0
            for each, pixels in batches:
                each.encoded, start = together[start : start + len(pixels)], start + len(pixels)
        change = prepared.change
        return (
            replace(change, pixels=prepared.encoded)
            if prepared.encoded and isinstance(change, entries.Learn)
            else change
        )

    def _read(self, first: int) -> None:
        log, images = self._store.log, 0
        for version in range(first, first + _ENTRIES_AHEAD):
            if not (found := self._prepared.get(version)):
                if not (stored := log.client.xrange(log.key("log"), f"{version}-0", f"{version}-0")):
                    return
                found = self._prepared[version] = self._prepare(
                    stored[0][1][b"kind"].decode(), stored[0][1][b"entry"], version
                )
            if (images := images + (0 if found.pixels is None else len(found.pixels))) >= _IMAGES_AHEAD:
                return

    def _prepare(self, kind: str, data: bytes, version: int) -> Prepared:
        change = entries.read(kind, data, version)
        if not isinstance(pixels := getattr(change, "pixels", None), Tensor):
            return Prepared(data, change, None, None)
        return Prepared(data, change, pixels, _thread.submit(self._pictures, pixels))

    def _pictures(self, pixels: Tensor) -> tuple[dict[int, bytes], list[bytes]]:
        return self._store.thumbnails.of(pixels), [*map(to_png, pixels.numpy())] if self._store.archive else []
