"""Streams images from disk, and keeps a frozen trunk's output so that later passes skip it."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from streamalign.encoder.run import Backbone
from streamalign.errors import InputError
from streamalign.images import Framing, read_image

logger = logging.getLogger(__name__)
Notes = dict[int, str]  # by an image's index


class ImageBatches(Dataset[tuple[Tensor, Notes, Notes]]):
    """Each item is a batch's pixels, why any of its images is unreadable and left black, and warnings on the others."""

    def __init__(self, paths: Sequence[Path], batches: list[list[int]], size: int, white_level: float | None) -> None:
        self.paths, self.batches, self.size, self.white_level = paths, batches, size, white_level

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, position: int) -> tuple[Tensor, Notes, Notes]:
        pixels = torch.zeros(len(self.batches[position]), self.size, self.size, 3, dtype=torch.uint8)
        unreadable, warnings = {}, {}
        for row, index in enumerate(self.batches[position]):
            try:
                decoded = read_image(self.paths[index], Framing(self.size, white_level=self.white_level))
            except InputError as error:
                unreadable[index] = str(error)
                continue
            pixels[row] = torch.from_numpy(decoded.pixels)
            if decoded.warning:
                warnings[index] = decoded.warning
        return pixels, unreadable, warnings


class Feed:
    """Gives the input of the trainable layers: the trunk's output, or pixels when the trunk trains too."""

    def __init__(
        self,
        paths: Sequence[Path],
        backbone: Backbone,
        raw: bool,
        cache: IO[bytes],
        limit: int,
        white_level: float | None,
    ) -> None:
        self.paths, self.unreadable, self._has_warned = paths, Notes(), False
        self._backbone, self._raw, self._cache, self._white_level = backbone, raw, cache, white_level
        self._row = backbone.hidden(backbone.blank(1))[0].cpu()
        self._slots: dict[int, int] = {}
        self._capacity = 0 if raw else limit // self._row.nbytes

    def batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        indexes: list[list[int]] = [batch.tolist() for batch in batches]
        missing = [[index for index in batch if index not in self._slots] for batch in indexes]
        for batch, decoded, pixels in zip(indexes, missing, self.pixels(missing), strict=True):
            yield pixels if self._raw or not batch else self._hidden(batch, decoded, pixels)

    def pixels(self, batches: list[list[int]]) -> Iterator[Tensor]:
        on_gpu = self._backbone.device.type == "cuda"
        workers = min(16, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))) if on_gpu else 0
        images = ImageBatches(self.paths, batches, self._backbone.image_size, self._white_level)
        for pixels, unreadable, warnings in DataLoader(images, batch_size=None, num_workers=workers, pin_memory=on_gpu):
            self.unreadable |= unreadable
            if warnings and not self._has_warned:
                logger.warning("%s %s", self.paths[min(warnings)], warnings[min(warnings)])
                self._has_warned = True
            yield pixels

    def _hidden(self, batch: list[int], decoded: list[int], pixels: Tensor) -> Tensor:
        fresh = dict(zip(decoded, self._backbone.hidden(pixels), strict=True)) if decoded else {}
        for index, row in fresh.items():
            if len(self._slots) < self._capacity:
                os.pwrite(self._cache.fileno(), row.cpu().numpy().tobytes(), len(self._slots) * row.nbytes)
                self._slots[index] = len(self._slots)
        return torch.stack([fresh[index] if index in fresh else self._read(index) for index in batch])

    def _read(self, index: int) -> Tensor:
        data = bytearray(os.pread(self._cache.fileno(), self._row.nbytes, self._slots[index] * self._row.nbytes))
        return torch.frombuffer(data, dtype=self._row.dtype).view(self._row.shape).to(self._backbone.device)
