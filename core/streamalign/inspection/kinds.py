"""Taught defects. Each kind has a direction among patches, found without masks, and one in the frozen view.

N images with Q candidate patches of W channels, D kinds of defect, d features.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.bundle import Prior
from streamalign.inspection.bank import counted, peak
from streamalign.memory.plda import PSEUDO_SAMPLES, WITHIN_SHRINKAGE
from streamalign.tensors import shrink

_DEFECT_SHARE = 0.02  # of an image's patches
_ROUNDS = 3
_PULL = 3.0  # of the direction against oddness, in choosing the patches that show a defect


@dataclass(frozen=True)
class Examples:
    kinds: Tensor  # [N] from 1, and 0 for a good image
    oddness: Tensor  # [N, Q] descending
    patches: Tensor  # [N, Q, W]
    features: Tensor  # [N, d]
    patch_count: int  # of a whole image


def matches(along: Tensor, patch_count: int, whole: Tensor) -> Tensor:
    """[N, D, 2]: how far an image's best patches lie along each kind's direction, and how far the whole image does."""
    return torch.stack([peak(along.transpose(1, 2), patch_count, _DEFECT_SHARE), whole], dim=-1)


class Kinds:
    """Linear discriminants of each kind against the good images, from any subset of the examples."""

    def __init__(self, examples: Examples, precision: Tensor, prior: Prior) -> None:
        self._examples, self._precision, self._prior = examples, precision, prior.within.float()
        self._members = functional.one_hot(examples.kinds).float()
        self._count = counted(_DEFECT_SHARE, examples.patch_count)
        self._oddest = examples.patches[:, : self._count].mean(1)
        self._defects = examples.kinds.nonzero()[:, 0]
        self._defect_patches = examples.patches[self._defects]
        self._centred = examples.features - (self._shares(examples.kinds >= 0) @ examples.features)[examples.kinds]
        self._scatter = self._centred.T @ self._centred

    def directions(self, used: Tensor) -> tuple[Tensor, Tensor]:
        """[W, D] and [d, D], from the rows `used`. A kind with none of those has no direction."""
        return self._among_patches(self._shares(used)), self._of_whole_images(used)

    def left_out(self, out: Tensor) -> Tensor:
        """The matches of these rows, along directions from the others."""
        examples, (among_patches, whole) = self._examples, self.directions(~out)
        return matches(examples.patches[out] @ among_patches, examples.patch_count, examples.features[out] @ whole)

    def _among_patches(self, shares: Tensor) -> Tensor:
        """An image's oddest patches give a first direction. Those that are both odd and along it give the next."""
        examples, rows = self._examples, self._defects
        kinds, good_oddest = examples.kinds[rows] - 1, self._oddest - shares[0] @ self._oddest
        spread_odd = (examples.oddness[:, 0] - shares[0] @ examples.oddness[:, 0]).square() @ shares[0]
        directions = self._discriminant(shares, self._oddest)
        for _ in range(_ROUNDS):
            along = (self._defect_patches @ directions.T[kinds, :, None])[..., 0]
            weights = (spread_odd / (shares[0] @ (good_oddest @ directions).square()).clamp_min(1e-12)).sqrt()
            chosen = (examples.oddness[rows] + _PULL * weights[kinds, None] * along).topk(self._count).indices
            defects = self._defect_patches[torch.arange(len(rows))[:, None], chosen].mean(1)
            directions = self._discriminant(shares, self._oddest.index_copy(0, rows, defects))
        return directions

    def _discriminant(self, shares: Tensor, points: Tensor) -> Tensor:
        offsets = _offsets(shares, points)
        return _unit(self._precision @ offsets, offsets)

    def _of_whole_images(self, used: Tensor) -> Tensor:
        """As the memory scores them: the pooled scatter, with pseudo-samples of the prior's."""
        shares, gone = self._shares(used), self._centred[~used]
        moved = (shares @ self._centred) * self._members[used].sum(0).sqrt()[:, None]
        scatter = self._scatter - gone.T @ gone - moved.T @ moved
        within = shrink(scatter + PSEUDO_SAMPLES * self._prior, WITHIN_SHRINKAGE) / (int(used.sum()) + PSEUDO_SAMPLES)
        within.diagonal().add_(1e-6)
        offsets = _offsets(shares, self._examples.features)
        return _unit(torch.cholesky_solve(offsets, torch.linalg.cholesky(within)), offsets)

    def _shares(self, used: Tensor) -> Tensor:
        """[1 + D, N], which takes each kind's mean."""
        return functional.normalize(self._members.T * used, p=1)


def _offsets(shares: Tensor, points: Tensor) -> Tensor:
    means = shares @ points
    return (means[1:] - means[0]).T * shares[1:].any(1)


def _unit(directions: Tensor, offsets: Tensor) -> Tensor:
    """Of unit length in the whitened space."""
    return directions / (directions * offsets).sum(0).clamp_min(1e-12).sqrt()
