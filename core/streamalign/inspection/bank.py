"""What good patches look like: the centres of their clusters. K centres, W channels, F folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.encoder.pacing import pace
from streamalign.inspection.gallery import GalleryImage
from streamalign.inspection.runs import FOLDS
from streamalign.tensors import shrink

_CENTRES, _POOL = 1024, 48_000
_CLUSTERS, _ROUNDS = 32, 4
_SMALL_POOL, _SHRINKAGE = 4000, 0.2


@dataclass(frozen=True)
class Bank:
    centres: Tensor  # [K, W]
    left_out: Tensor  # [F, K, W] the same without each fold's patches
    clusters: Tensor  # a few coarse ones, in which patches are counted
    mean: Tensor  # [W] of good patches
    precision: Tensor  # [W, W]

    @classmethod
    def fit(cls, good: Sequence[GalleryImage], folds: Tensor) -> "Bank":
        random, each = torch.Generator().manual_seed(0), -(-_POOL // len(good))
        drawn = [one.patches(torch.randperm(len(one.codes), generator=random)[:each]) for one in good]
        order = torch.randperm(sum(map(len, drawn)), generator=random)
        pool, folds = torch.cat(drawn)[order], folds.repeat_interleave(torch.tensor([*map(len, drawn)]))[order]
        some, clusters = pool[:_SMALL_POOL], pool[:_CLUSTERS]
        for _ in range(_ROUNDS):
            clusters = functional.normalize(torch.zeros_like(clusters).index_add_(0, _nearest(some, clusters), some))
        return cls(*_clustered(pool, folds), clusters, pool.mean(0), torch.cholesky_inverse(factor(pool, _SHRINKAGE)))


def factor(points: Tensor, shrinkage: float) -> Tensor:
    """The Cholesky factor of their shrunk covariance. Blank images have no spread, so there is a floor."""
    centred = points - points.mean(0)
    covariance = shrink(centred.T @ centred / len(points), shrinkage) + 1e-7 * torch.eye(points.shape[1])
    lower: Tensor = torch.linalg.cholesky(covariance)
    return lower


def _clustered(pool: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """The mean direction of the patches nearest to each of K random ones, and the same without each fold.

    Further rounds of k-means would let a fold shape the clusters that it is left out of.
    """
    count = min(_CENTRES, len(pool))
    cells = folds * count + _nearest(pool, pool[:count])
    sums = pool.new_zeros(FOLDS * count, pool.shape[1]).index_add_(0, cells, pool).unflatten(0, (FOLDS, -1))
    rest = torch.tensordot(1 - torch.eye(FOLDS), sums, 1)
    return functional.normalize(sums.sum(0)), functional.normalize(rest, dim=-1)


def _nearest(patches: Tensor, centres: Tensor) -> Tensor:
    return torch.cat([(pace(part) @ centres.T).argmax(1) for part in patches.split(_SMALL_POOL)])
