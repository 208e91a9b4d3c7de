"""How much each score counts, by what it does for images that were left out. N images, D kinds, G settings.

A setting is the mean of a grid under its posterior, and not the grid's best, so that one more label never flips it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_WHOLE_SHARES = torch.tensor([0, 0.2, 0.4, 0.6, 0.8, 1])  # of the whole image's match, against the patches'
_USUAL_WHOLE_SHARE, _WHOLE_SHARE_DOUBT = 0.15, 0.25
_TRUSTS = torch.tensor([0.25, 0.5, 0.75, 1])  # of the most that so many parts can earn
_DISTRUST_COST = 5.0
_MOST_TRUST, _PARTS_FOR_HALF = 0.85, 1.5  # oddness keeps the rest, for the kinds that nobody taught
_SHARPNESS = 2 ** torch.arange(-3, 2.1, 0.5)
_USUAL_SHARPNESS = 0.7
_LEAST_TAIL, _SOFTNESS, _WRONG_LABELS = 0.02, 0.15, 0.03
LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Mixing:
    finding: Tensor  # [2] takes a kind's matches to how well it is there, in standard scores of the good images
    offset: float
    trust: float
    naming: Tensor  # [2] takes them, stretched, to its logit

    @classmethod
    def fit(
        cls, odd: Tensor, matches: Tensor, stretch: Tensor, kinds: Tensor, weights: Tensor, parts: float
    ) -> "Mixing":
        """Left-out standard scores `odd` [N] and `matches` [N, D, 2], with the weight of each defect as evidence."""
        good, most = kinds == 0, _MOST_TRUST * parts / (parts + _PARTS_FOR_HALF)
        shares, trusts = torch.cartesian_prod(_WHOLE_SHARES, _TRUSTS).T
        known = (matches @ _pairs(shares)).amax(1)
        known = (known - known[good].mean(0)) / spread(known[good])
        scores = defect_score(odd[:, None], known, most * trusts)
        scores = scores / spread(scores[good])
        # A defect's likelihood is that of its tail share p among the good images, under a density of 1/√p.
        tails = ((scores[good] - scores[~good, None]) / _SOFTNESS).sigmoid().mean(1)
        loss = weights[~good] @ (0.5 * (tails + _LEAST_TAIL).log()) + _DISTRUST_COST * (1 - trusts)
        belief = (-loss - _unusual(shares)).softmax(0)
        finding = _pairs(belief @ shares)
        best = (matches[good] @ finding).amax(1)
        naming = _naming(matches[~good] * stretch, kinds[~good] - 1, weights[~good])
        return cls(finding / spread(best), float(-best.mean() / spread(best)), float(most * belief @ trusts), naming)


def defect_score(odd: Tensor, known: Tensor, trust: Tensor) -> Tensor:
    """A soft maximum, so that either is enough to reject a part. Oddness is never cancelled by a poor match."""
    return odd + trust * functional.softplus(known - odd)


def spread(values: Tensor) -> Tensor:
    return values.std(0, correction=0).clamp_min(LEAST_SPREAD)


def _naming(matches: Tensor, kinds: Tensor, weights: Tensor) -> Tensor:
    shares, sharpness = torch.cartesian_prod(_WHOLE_SHARES, _SHARPNESS).T
    grid: Tensor = sharpness * _pairs(shares)
    right = (matches @ grid).softmax(1)[torch.arange(len(kinds)), kinds]
    loss = -weights @ torch.lerp(right, torch.tensor(1 / matches.shape[1]), _WRONG_LABELS).log()
    return grid.mv((-loss - _unusual(shares) - (sharpness / _USUAL_SHARPNESS).log().square()).softmax(0))


def _pairs(whole_shares: Tensor) -> Tensor:
    return torch.stack([1 - whole_shares, whole_shares])


def _unusual(whole_shares: Tensor) -> Tensor:
    return 0.5 * ((whole_shares - _USUAL_WHOLE_SHARE) / _WHOLE_SHARE_DOUBT) ** 2
