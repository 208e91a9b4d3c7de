"""Gets the writer its entries with their pixels, and reads ahead beside the learner's thread.

All that is kept here is a cache: the writer still reads each entry itself, and pixels can be decoded again.
"""

import contextlib
import io
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.encoder.encoded import Encoded
from streamalign.encoder.hardware import usable_cores
from streamalign.errors import InputError
from streamalign.images import MAX_PIXELS, Framing, Pixels, open_image, read_image
from streamalign.memory.sources import KeptImage
from streamalign.model.changes import Change
from streamalign.model.engine import Engine
from streamalign_server.errors import MissingImageError
from streamalign_server.settings import ServerSettings
from streamalign_server.store import entries
from streamalign_server.store.consumer import Delivery
from streamalign_server.store.images import Images
from streamalign_server.store.log import Entry, Log

_IMAGES_AHEAD, _ENTRIES_AHEAD = 128, 32
_SMALL_PIXELS = 4_000_000
_ahead, _decoding = ThreadPoolExecutor(1, "ahead"), ThreadPoolExecutor(min(usable_cores(), 16), "decode")
_one_large_image = threading.Lock()


class ImageReader:
    def __init__(self, images: Images, settings: ServerSettings) -> None:
        self._images, self._max_pixels = images, max(settings.max_pixels, MAX_PIXELS)
        self._offered: dict[tuple[KeptImage, Framing], Pixels] = {}
        self._room = settings.max_queued_bytes

    def offer(self, images: Sequence[KeptImage], framing: Framing, pixels: Sequence[Pixels]) -> None:
        """A request has decoded these to check them, which saves the writer that work."""
        if pixels and (len(self._offered) + len(pixels)) * pixels[0].nbytes <= self._room:
            self._offered.update(zip(((each, framing) for each in images), pixels, strict=True))

    def withdraw(self, images: Sequence[KeptImage], framing: Framing) -> None:
        for image in images:
            self._offered.pop((image, framing), None)

    def forget(self) -> None:
        self._offered = {}

    def pixels(self, images: Sequence[KeptImage], framing: Framing) -> list[Tensor]:
        offered = [self._offered.pop((each, framing), None) for each in images]
        lacking = [image for image, found in zip(images, offered, strict=True) if found is None]
        decoded = _decoding.map(lambda image: self._decode(image, framing), lacking)
        return [torch.from_numpy(next(decoded) if each is None else each) for each in offered]

    def readable(self, images: Sequence[KeptImage], framing: Framing) -> list[Tensor | None]:
        """None for one that has gone, is damaged, or is only a thumbnail."""

        def read(image: KeptImage) -> Tensor | None:
            with contextlib.suppress(MissingImageError, InputError):
                return None if image.form == "thumbnail" else torch.from_numpy(self._decode(image, framing))
            return None

        return list(_decoding.map(read, images))

    def _decode(self, image: KeptImage, framing: Framing) -> Pixels:
        opened = open_image(io.BytesIO(self._images.read(image.digest)), self._max_pixels, framing, image.crop)
        with _one_large_image if opened.pixels > _SMALL_PIXELS else contextlib.nullcontext():
            return read_image(opened, framing, crop=image.crop).pixels


@dataclass
class Prepared:
    data: bytes
    framing: Framing
    change: Change  # with its pixels
    pixels: Sequence[Tensor] = ()
    encoded: Encoded | None = None


class Ahead:
    def __init__(self, log: Log, reader: ImageReader) -> None:
        self._log, self._reader = log, reader
        self._prepared: dict[int, Prepared] = {}
        self._reading: Future[None] | None = None

    def take(self, delivery: Delivery, framing: Framing) -> Prepared:
        for version in [each for each in list(self._prepared) if each < delivery.version]:
            del self._prepared[version]
        found = self._prepared.pop(delivery.version, None)
        if not found or (found.data, found.framing) != (delivery.data, framing):
            found = self._prepare(delivery, delivery.version, framing)
        if not delivery.is_last and (not self._reading or self._reading.done()):
            # Its faults are met again in their turn.
            self._reading = _ahead.submit(self._read, delivery.version + 1, framing)
        return found

    def encoded(self, prepared: Prepared, engine: Engine) -> Change:
        """The change, with its images through the trunk already if that lets the next batches share the pass."""
        if shares_passes(engine) and prepared.pixels and not prepared.encoded:
            batches, version = [prepared], min(self._prepared.copy(), default=0)
            # Only up to a change of another kind, which may bring another engine.
            while (each := self._prepared.get(version)) and each.pixels and not each.encoded:
                if sum(len(batch.pixels) for batch in batches) + len(each.pixels) > _IMAGES_AHEAD:
                    break
                batches.append(each)
                version += 1
            together, start = engine.encode([image for batch in batches for image in batch.pixels]), 0
            for batch in batches:
                batch.encoded, start = together[start : start + len(batch.pixels)], start + len(batch.pixels)
        change = prepared.change
        return (
            replace(change, pixels=prepared.encoded)
            if prepared.encoded and isinstance(change, entries.Learn)
            else change
        )

    def _read(self, first: int, framing: Framing) -> None:
        images = 0
        for version in range(first, first + _ENTRIES_AHEAD):
            if not (found := self._prepared.get(version)):
                if not (stored := self._log.entry(version)):
                    return
                found = self._prepared[version] = self._prepare(stored, version, framing)
            if not found.pixels or (images := images + len(found.pixels)) >= _IMAGES_AHEAD:
                return

    def _prepare(self, entry: Entry, version: int, framing: Framing) -> Prepared:
        if not isinstance(change := entries.read(entry.kind, entry.data, version), entries.Learn):
            return Prepared(entry.data, framing, change)
        pixels = change.decoded(lambda images: self._reader.pixels(images, framing))
        return Prepared(entry.data, framing, replace(change, pixels=pixels), pixels)


def shares_passes(engine: Engine) -> bool:
    """On a CPU a shared pass saves nothing, and its rounding would make a replay differ."""
    return engine.backbone.device.type == "cuda"
