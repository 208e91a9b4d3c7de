"""Three ways in which a part can differ from good ones. The survey and the scorer both measure with these.

N images of P patches with W channels at unit length, R good images of C cells, G clusters.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.tensors import pooled

_PEAK_SHARE, _LARGEST_PEAK = 0.015, 4
_CANDIDATE_SHARE, _MOST_CANDIDATES = 1 / 8, 256
_MOST_CELLS = 256
LEAST_DISTANCE = 1e-4
_SHARPNESS = 30.0  # of a patch's membership in a cluster
_BACKGROUND_SHARE, _RELIT = 0.5, 2.0
_LOYALTY = 4.0  # what a good image's cell costs extra, for each unit that all its cells fit worse than the best image's


@dataclass(frozen=True)
class Layout:
    """The grid of patches that most good images have. It fixes the counts for images of any other."""

    rows: int
    columns: int

    @property
    def peak(self) -> int:
        """The patches whose mean is an image's score."""
        return min(max(1, round(_PEAK_SHARE * self.rows * self.columns)), _LARGEST_PEAK)

    @property
    def candidates(self) -> int:
        """The oddest patches, among which a taught defect is looked for."""
        return min(max(1, round(_CANDIDATE_SHARE * self.rows * self.columns)), _MOST_CANDIDATES)

    @property
    def cells(self) -> tuple[int, int]:
        """Places are compared in cells of at least 2×2 patches, which bear a little play."""
        side = max(2, (self.rows * self.columns / _MOST_CELLS) ** 0.5)
        return max(1, int(self.rows / side)), max(1, int(self.columns / side))


def peak(values: Tensor, count: int, axis: int = -1) -> Tensor:
    return values.topk(count, axis).values.mean(axis)


def distances(patches: Tensor, centres: Tensor) -> Tensor:
    """[..., P]: one less the cosine to the nearest good patch, wherever that lay."""
    found: Tensor = 1 - (patches @ centres.T).amax(-1)
    return found


def background(values: Tensor) -> Tensor:
    """[N, 1]: the median of [N, P]."""
    return values.topk((values.shape[1] + 1) // 2).values.amin(1, keepdim=True)


def cells(grids: Tensor, hues: Tensor, layout: Layout) -> Tensor:
    """[N, C, W + 2], with the colour that an encoder is trained to overlook."""
    tokens = functional.normalize(pooled(grids, *layout.cells), dim=-1)
    return functional.normalize(torch.cat([tokens, pooled(hues, *layout.cells)], dim=-1).flatten(1, 2), dim=-1)


def misplaced(found: Tensor, places: Tensor, loyalty: float = _LOYALTY) -> Tensor:
    """[N, C]: one less the cosine to the nearest good cell at the same place, among `places` [C, R, W + 2].

    Good images that fit the whole part are preferred, so that one variant's label on another's body is out of place.
    """
    apart = 1 - found.transpose(0, 1) @ places.mT
    overall = apart.mean(0)
    nearest: Tensor = (apart + loyalty * (overall - overall.amin(1, keepdim=True))).amin(-1)
    return nearest.T


def shares(patches: Tensor, clusters: Tensor) -> Tensor:
    """[..., G]: the square roots of an image's shares of the clusters."""
    return (_SHARPNESS * patches @ clusters.T).softmax(-1).mean(-2).sqrt()


def miscounted(found: Tensor, counts: Tensor) -> Tensor:
    """[N]: the distance of whitened shares to the nearest good image's."""
    return (found[:, None] - counts).square().sum(-1).amin(1).sqrt()


def levelled(values: Tensor, usual_background: Tensor) -> Tensor:
    """[N, P] less a share of what raises them all, as a change of light does."""
    return values - _BACKGROUND_SHARE * (background(values) - usual_background).clamp_min(0)


def plainest(by_patch: Tensor) -> Tensor:
    """[N]: the distance that the least odd tenth of [N, P] stay within."""
    return by_patch.topk((by_patch.shape[1] + 9) // 10, largest=False).values.amax(1)


def relit(by_patch: Tensor, most_plainest: Tensor) -> Tensor:
    """[N], at least 1: what a miscount is divided by.

    Other light or noise moves a blank background between clusters, and makes even its plainest patches many times
    odder. More or fewer pieces hardly do.
    """
    return (plainest(by_patch) / (_RELIT * most_plainest).clamp_min(LEAST_DISTANCE)).clamp_min(1)


def spread_out(values: Tensor, layout: Layout, rows: int, columns: int) -> Tensor:
    """From cells [N, C] to patches [N, rows · columns]."""
    return pooled(values.unflatten(1, layout.cells)[..., None], rows, columns).flatten(1)


def standard(values: Tensor, scale: Tensor) -> Tensor:
    """`scale` has the usual value and the unit."""
    return (values - scale[0]) / scale[1]


def heat(by_patch: Tensor, by_cell: Tensor | None, scales: Tensor, layout: Layout) -> Tensor:
    """Distances [N, rows, columns] and [N, C] to standard scores [N, P]. `scales` [2, 3] end in a background."""
    found = standard(levelled(by_patch.flatten(1), scales[0, 2]), scales[0])
    if by_cell is None:
        return found
    placed = standard(levelled(by_cell, scales[1, 2]), scales[1])
    return torch.maximum(found, spread_out(placed, layout, *by_patch.shape[1:]))
