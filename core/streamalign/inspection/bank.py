"""What good patches look like: the centres of their clusters. A patch is odd if it is far from all of them.

B banks of K centres, P patches of W channels at unit length, F folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.encoder.pacing import pace
from streamalign.inspection.gallery import Specimen
from streamalign.inspection.runs import FOLDS
from streamalign.tensors import shrink

_BANKS, _CENTRES = 3, 96  # a bank is partly chance, which the mean of several evens out
_POOL = 12_000
_COVARIANCE_POOL, _SHRINKAGE = 4000, 0.8
_PEAK_SHARE = 0.015
_BACKGROUND_SHARE = 0.5


@dataclass(frozen=True)
class Bank:
    centres: Tensor  # [B, K, W]
    left_out: Tensor  # [F, B, K, W] the same without each fold's patches
    precision: Tensor  # [W, W] of good patches

    @classmethod
    def fit(cls, good: Sequence[Specimen], folds: Tensor) -> "Bank":
        random, count = torch.Generator().manual_seed(0), len(good[0].codes)
        each = min(count, -(-_POOL // len(good)))
        pool = torch.cat([one.patches(torch.randperm(count, generator=random)[:each]) for one in good])
        folds = folds.repeat_interleave(each)
        centres, left_out = zip(*(_clustered(pool, folds, random) for _ in range(_BANKS)), strict=True)
        covariance = pool[torch.randperm(len(pool), generator=random)[:_COVARIANCE_POOL]].T.cov(correction=0)
        covariance = shrink(covariance, _SHRINKAGE) + 1e-7 * torch.eye(len(covariance))  # blank images have no spread
        precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        return cls(torch.stack(centres), torch.stack(left_out, dim=1), precision)


def _clustered(pool: Tensor, folds: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The mean direction of the patches nearest to each of K random ones, and the same without each fold.

    Further rounds of k-means gain nothing, and would let a fold shape the clusters that it is left out of.
    """
    seeds = torch.randint(len(pool), (_CENTRES,), generator=random)
    cells = folds * _CENTRES + (pace(pool) @ pool[seeds].T).argmax(1)
    sums = pool.new_zeros(FOLDS * _CENTRES, pool.shape[1]).index_add_(0, cells, pool).unflatten(0, (FOLDS, -1))
    rest = torch.tensordot(1 - torch.eye(FOLDS), sums, 1)
    rest[folds[seeds], torch.arange(_CENTRES)] = 0
    return functional.normalize(sums.sum(0)), functional.normalize(rest, dim=-1)


def oddness(patches: Tensor, centres: Tensor) -> Tensor:
    """[..., P]: one less the cosine to the nearest centre, less a share of the image's median of that.

    A change of light or focus makes all patches a little odd. A defect of the whole surface keeps the other share.
    """
    distances: Tensor = 1 - (patches @ centres.flatten(0, 1).T).unflatten(-1, centres.shape[:2]).amax(-1).mean(-1)
    median = distances.topk((distances.shape[-1] + 1) // 2).values[..., -1:]
    return distances - _BACKGROUND_SHARE * median


def peak(values: Tensor, patches: int, share: float = _PEAK_SHARE) -> Tensor:
    """The mean of the highest values along the last axis, as many as that share of an image's patches."""
    return values.topk(counted(share, patches)).values.mean(-1)


def counted(share: float, patches: int) -> int:
    return max(1, round(share * patches))
