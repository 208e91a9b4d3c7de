"""How much the taught kinds count, by what they do for images that were left out.

A setting is the mean of a grid under its posterior, and not the grid's best, so that one more label never flips it.
N images of Q patches, D kinds, G settings.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.inspection.oddness import peak

_WHOLE_SHARES = torch.tensor([0, 0.2, 0.4, 0.6, 0.8, 1])  # of the whole image's match, against the patches'
_USUAL_WHOLE_SHARE, _WHOLE_SHARE_DOUBT = 0.15, 0.25
_TRUSTS = torch.tensor([0, 0.25, 0.5, 0.75, 1])  # of the most that so many defects can earn
_MOST_TRUST, _DEFECTS_FOR_HALF = 0.85, 1.5  # oddness keeps the rest, for the kinds that nobody taught
_SHARPNESS = 2 ** torch.arange(-3, 2.1, 0.5)
_USUAL_SHARPNESS = 0.7
_LEAST_TAIL, _SOFTNESS, _WRONG_LABELS = 0.02, 0.15, 0.03
LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Matches:
    """Of images or of findings, each along directions without it, in standard scores of the good images' peaks."""

    heat: Tensor  # [N, Q]
    along: Tensor  # [N, Q, D]
    whole: Tensor  # [N, D]

    def known(self, share: Tensor) -> Tensor:
        """[N, Q]: how well each patch shows its likeliest kind. A row that only fills up shows none."""
        return torch.lerp(self.along, self.whole[:, None], share).amax(2).where(self.heat > -1e9, self.heat)


@dataclass(frozen=True)
class Mixing:
    whole_share: Tensor
    scale: Tensor  # [2] the usual peak of `known` on good images, and its unit
    trust: Tensor
    naming: Tensor  # [2] takes a kind's stretched matches to its logit


def trusted(
    images: Matches, good: Tensor, weights: Tensor, marks: Matches, mark_weights: Tensor, defects: float, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The whole image's share, the scale and the trust. Each defective image and each mark has a weight as evidence."""
    trusts, losses = _TRUSTS * _MOST_TRUST * defects / (defects + _DEFECTS_FOR_HALF), []
    for share in _WHOLE_SHARES:
        known = images.known(share)
        usual, unit = _scale(known[good], count)
        scores = peak(mixed(images.heat[..., None], (known[..., None] - usual) / unit, trusts), count, 1)
        found = mixed(marks.heat[..., None], (marks.known(share)[..., None] - usual) / unit, trusts).amax(1)
        # A defect's likelihood is that of its tail share p among the good images, under a density of 1/√p.
        gaps = (scores[good] - torch.cat([scores[~good], found])[:, None]) / spread(scores[good])
        tails = (gaps / _SOFTNESS).sigmoid().mean(1)
        losses.append(torch.cat([weights[~good], mark_weights]) @ (0.5 * (tails + _LEAST_TAIL).log()) + _unusual(share))
    belief = (-torch.stack(losses)).flatten().softmax(0).unflatten(0, (-1, len(trusts)))
    share = belief.sum(1) @ _WHOLE_SHARES
    return share, _scale(images.known(share)[good], count), belief.sum(0) @ trusts


def mixed(odd: Tensor, known: Tensor, trust: Tensor) -> Tensor:
    """A soft maximum, so that either is enough to reject a part. Oddness is never cancelled by a poor match."""
    return odd + trust * functional.softplus(known - odd)


def spread(values: Tensor) -> Tensor:
    return values.std(0, correction=0).clamp_min(LEAST_SPREAD)


def naming(matches: Tensor, kinds: Tensor, weights: Tensor) -> Tensor:
    """From defective images' stretched matches [N, D, 2]."""
    shares, sharpness = torch.cartesian_prod(_WHOLE_SHARES, _SHARPNESS).T
    grid: Tensor = sharpness * torch.stack([1 - shares, shares])
    right = (matches @ grid).softmax(1)[torch.arange(len(kinds)), kinds]
    loss = -weights @ torch.lerp(right, torch.tensor(1 / matches.shape[1]), _WRONG_LABELS).log()
    return grid.mv((-loss - _unusual(shares) - (sharpness / _USUAL_SHARPNESS).log().square()).softmax(0))


def _scale(known: Tensor, count: int) -> Tensor:
    peaks = peak(known, count)
    return torch.stack([peaks.mean(), spread(peaks)])


def _unusual(whole_shares: Tensor) -> Tensor:
    return 0.5 * ((whole_shares - _USUAL_WHOLE_SHARE) / _WHOLE_SHARE_DOUBT) ** 2
