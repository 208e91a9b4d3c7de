"""Taught defects. Each kind has a direction among patches, and one in the frozen view.

N images, M findings of J patches with W channels, S sound patches, D kinds of defect, d features.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.bundle import Prior
from streamalign.inspection.bank import Bank
from streamalign.inspection.mixing import LEAST_SPREAD
from streamalign.memory.plda import PSEUDO_SAMPLES, WITHIN_SHRINKAGE
from streamalign.tensors import shrink

_ROUNDS = 2
_PULL = 1.5  # of the direction against oddness, in choosing the patches that show a defect
_RIVAL_SHARE, _RIVALS = 0.2, 0.05


@dataclass(frozen=True)
class Examples:
    count: int  # of kinds
    kinds: Tensor  # [N] from 1, and 0 for a good image
    features: Tensor  # [N, d]
    images: Tensor  # [M] the row of each finding's
    finding_kinds: Tensor  # [M] from 0
    heat: Tensor  # [M, J] descending
    patches: Tensor  # [M, J, W]
    sizes: Tensor  # [M]
    sound: Tensor  # [S, W] odd patches that show no defect
    sound_heat: Tensor  # [S]
    sound_images: Tensor  # [S]


class Kinds:
    """Linear discriminants of each kind against the good images, from any subset of the examples."""

    def __init__(self, examples: Examples, bank: Bank, prior: Prior) -> None:
        self._examples, self._bank, self._prior = examples, bank, prior.within.float()
        self._members = functional.one_hot(examples.kinds, examples.count + 1).float()
        self._findings = functional.one_hot(examples.finding_kinds, examples.count).float()
        self._shown = (torch.arange(examples.heat.shape[1]) < examples.sizes[:, None]) / examples.sizes[:, None]
        self._oddest = (self._shown[:, None] @ examples.patches)[:, 0]
        self._centred = examples.features - (self._shares(examples.kinds >= 0) @ examples.features)[examples.kinds]
        self._scatter = self._centred.T @ self._centred

    def directions(self, used: Tensor) -> tuple[Tensor, Tensor]:
        """[W, D] and [d, D], from the images `used`. A kind with none of those has no direction."""
        return self._among_patches(used), self._of_whole_images(used)

    def _among_patches(self, used: Tensor) -> Tensor:
        """A finding's oddest patches give a first direction. Those that are both odd and along it give the next.

        It leads away from the usual good patch, and from the sound ones that are most like the kind.
        """
        examples, usable = self._examples, used[self._examples.sound_images]
        shares = functional.normalize(self._findings.T * used[examples.images], p=1)
        sound, kinds = examples.sound[usable], examples.finding_kinds
        if not len(sound):
            return torch.zeros(examples.patches.shape[2], examples.count)
        directions = self._discriminant(shares, self._oddest, sound.mean(0))
        for _ in range(_ROUNDS):
            along = sound @ directions
            pull = _PULL / along.std(0, correction=0).clamp_min(LEAST_SPREAD)
            rivals = (examples.sound_heat[usable, None] + pull * along).topk(1 + int(_RIVALS * len(sound)), 0).indices
            own = (examples.patches @ directions.T[kinds, :, None])[..., 0]
            ranks = (examples.heat + pull[kinds, None] * own).argsort(descending=True, stable=True).argsort()
            defects = (self._shown.gather(1, ranks)[:, None] @ examples.patches)[:, 0]
            directions = self._discriminant(shares, defects, sound[rivals].mean(0))
        return directions

    def _discriminant(self, shares: Tensor, defects: Tensor, rivals: Tensor) -> Tensor:
        offsets = (shares @ defects - torch.lerp(self._bank.mean, rivals, _RIVAL_SHARE)).T * shares.any(1)
        return _unit(self._bank.precision @ offsets, offsets)

    def _of_whole_images(self, used: Tensor) -> Tensor:
        """As the memory scores them: the pooled scatter, with pseudo-samples of the prior's."""
        shares, gone = self._shares(used), self._centred[~used]
        moved = (shares @ self._centred) * self._members[used].sum(0).sqrt()[:, None]
        scatter = self._scatter - gone.T @ gone - moved.T @ moved
        within = shrink(scatter + PSEUDO_SAMPLES * self._prior, WITHIN_SHRINKAGE) / (int(used.sum()) + PSEUDO_SAMPLES)
        within.diagonal().add_(1e-6)
        means = shares @ self._examples.features
        offsets = (means[1:] - means[0]).T * shares[1:].any(1)
        return _unit(torch.cholesky_solve(offsets, torch.linalg.cholesky(within)), offsets)

    def _shares(self, used: Tensor) -> Tensor:
        """[1 + D, N], which takes each kind's mean."""
        return functional.normalize(self._members.T * used, p=1)


def _unit(directions: Tensor, offsets: Tensor) -> Tensor:
    """Of unit length in the whitened space."""
    return directions / (directions * offsets).sum(0).clamp_min(1e-12).sqrt()
