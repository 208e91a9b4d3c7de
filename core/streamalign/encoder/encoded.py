"""Images after the frozen part of the encoder."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Encoded:
    """Images after the frozen part of the encoder. Learning and prediction accept this in place of images."""

    hidden: Tensor  # the trunk's output; an inspection model has no use for it
    features: Tensor  # [N, d] the frozen view
    digests: Tensor | None = None  # [N] of the pixels
    patches: Tensor | tuple[Tensor, ...] | None = None  # an inspection model's: [rows, columns, W] for each image
    colours: Tensor | None = None  # [N, COLOURS]

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Tensor | list[int]) -> "Encoded":
        def taken(part: Tensor | tuple[Tensor, ...]) -> Any:
            return part[rows] if isinstance(part, Tensor) else tuple(part[at] for at in torch.arange(len(part))[rows])

        return Encoded(**{name: taken(part) for name, part in vars(self).items() if part is not None})

    @property
    def grids(self) -> tuple[Tensor, ...]:
        assert self.patches is not None
        return tuple(self.patches)

    def runs(self) -> Iterator["Encoded"]:
        """Neighbours of one shape, whose patches are one tensor."""
        if not isinstance(self.patches, tuple):
            yield self
            return
        for rows in runs_of(self.patches):
            yield replace(self[rows], patches=torch.stack(self.patches[rows]))


def runs_of(images: Sequence[Tensor]) -> list[slice]:
    """Neighbours of one shape."""
    ends = [0, *itertools.accumulate(len([*run]) for _, run in itertools.groupby(each.shape for each in images))]
    return [*map(slice, ends, ends[1:])]


def chosen(images: Tensor | Sequence[Tensor] | Encoded, rows: list[int]) -> Tensor | Sequence[Tensor] | Encoded:
    """These rows of a batch, ready to encode."""
    if isinstance(images, Tensor | Encoded):
        return images if len(rows) == len(images) else images[rows]
    return [images[row] for row in rows]


def digests(pixels: Tensor | Sequence[Tensor]) -> Tensor:
    """64 bits for each image. Equal images have equal digests."""
    images = [*pixels.cpu().numpy()] if isinstance(pixels, Tensor) else [each.numpy() for each in pixels]
    hashes = (hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8] for image in images)
    return torch.from_numpy(np.frombuffer(bytearray().join(hashes), np.int64))
