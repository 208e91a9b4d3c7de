"""A large frame as overlapping tiles, so that the encoder's cost grows with the area and not with its square."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

TILE = 448  # pixels along a side, at most
_OVERLAP = 56


@dataclass(frozen=True)
class Tiling:
    """Tiles have whole steps, and are as small as they can be unless the encoder takes only `fixed` squares."""

    step: int
    fixed: int | None = None

    def cut(self, pixels: Tensor) -> Tensor:
        """Images [N, H, W, 3] to their tiles [N, T, h, w, 3], row by row."""
        (tops, height), (lefts, width) = map(self._spans, pixels.shape[1:3])
        return torch.stack([pixels[:, y : y + height, x : x + width] for y in tops for x in lefts], dim=1)

    def join(self, patches: Tensor, height: int, width: int) -> Tensor:
        """The tiles' patches [T, N, rows, columns, W] to the images'. Neighbours part halfway through their overlap."""
        down, across = self._kept(height, patches.shape[2]), self._kept(width, patches.shape[3])
        tiles = patches.unflatten(0, (len(down), len(across)))
        strips = [[tiles[y, x, :, rows, columns] for x, columns in enumerate(across)] for y, rows in enumerate(down)]
        return torch.cat([torch.cat(strip, dim=2) for strip in strips], dim=1)

    def _spans(self, side: int) -> tuple[list[int], int]:
        """Where the tiles start along a side, and their length."""
        steps, most, overlap = side // self.step, (self.fixed or TILE) // self.step, round(_OVERLAP / self.step)
        count = max(1, -(-(steps - overlap) // (most - overlap)))
        length = most if self.fixed else -(-(steps + (count - 1) * overlap) // count)
        return [self.step * (at * (steps - length) // max(count - 1, 1)) for at in range(count)], self.step * length

    def _kept(self, side: int, patches: int) -> list[slice]:
        starts, length = self._spans(side)
        starts = [start * patches // length for start in starts]
        cuts = [0, *((one + patches + other) // 2 for one, other in itertools.pairwise(starts))]
        ends = [*cuts[1:], starts[-1] + patches]
        return [slice(cut - start, end - start) for start, cut, end in zip(starts, cuts, ends, strict=True)]
