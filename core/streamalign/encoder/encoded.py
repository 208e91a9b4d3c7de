"""Images after the frozen part of the encoder."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Encoded:
    """Images after the frozen part of the encoder. Learning and prediction accept this in place of images."""

    hidden: Tensor  # the trunk's output
    features: Tensor  # [N, d] the frozen view
    digests: Tensor | None = None  # [N] of the pixels
    patches: Tensor | None = None  # [N, side, side, W]; only an inspection model encodes them
    colours: Tensor | None = None  # [N, COLOURS]

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Tensor | list[int]) -> "Encoded":
        return Encoded(**{name: part[rows] for name, part in vars(self).items() if part is not None})


def chosen(images: Tensor | Sequence[Tensor] | Encoded, rows: list[int]) -> Tensor | Encoded:
    """These rows of a batch, ready to encode."""
    if isinstance(images, Tensor | Encoded):
        return images if len(rows) == len(images) else images[rows]
    return torch.stack([images[row] for row in rows])


def digests(pixels: Tensor | Sequence[Tensor]) -> Tensor:
    """64 bits for each image. Equal images have equal digests."""
    images = [*pixels.cpu().numpy()] if isinstance(pixels, Tensor) else [each.numpy() for each in pixels]
    hashes = (hashlib.sha256(np.ascontiguousarray(image)).digest()[:8] for image in images)
    return torch.from_numpy(np.frombuffer(bytearray().join(hashes), np.int64))
