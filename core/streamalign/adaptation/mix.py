"""The weights of the views: those with the least log loss on left-out samples. N samples, C classes, V views."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.memory.calibration import (
    SCALE_DOUBT,
    SCALES,
    contenders,
    robust_loss,
    surprise,
    traffic_weights,
)

_FEWEST_SAMPLES, _ROUNDING = 19.5, 1e-6
_STEPS, _SWEEPS = 2 ** (torch.arange(-4, 5) / 3), 4
# Without usual values and a doubt about them, a few dozen samples that are all right ask for the sharpest mix.
_MEMORY_SHARE, _DOUBT = 0.6, 0.7
_SECOND_SHARE, _SECOND_DOUBT = 0.7, 0.5


@dataclass(frozen=True)
class Evidence:
    """Left-out scores [N, C] by view. A view may have the first rows only."""

    scores: dict[str, Tensor]
    columns: Tensor
    shares: Tensor
    log_prior: Tensor

    def of(self, names: list[str]) -> "Evidence":
        """The rows that all these views have."""
        count = min(len(self.scores[name]) for name in names)
        scores = {name: self.scores[name][:count] for name in names}
        return Evidence(scores, self.columns[:count], self.shares[:count], self.log_prior)

    def logits(self, weights: dict[str, float]) -> Tensor:
        return sum((weight * self.scores[name] for name, weight in weights.items()), self.log_prior)

    @property
    def weights(self) -> Tensor:
        return traffic_weights(self.columns, self.log_prior, self.shares)


def fit_mix(evidence: Evidence, usual: dict[str, float], presumed: Collection[str] = ()) -> dict[str, float]:
    """A view joins the memory if its gain is clear of its noise, or if it is `presumed` to help.

    Those with fewer rows are tried last, on these.
    """
    alone = _Search(evidence.of(["memory"]), {"memory": usual["memory"]})
    losses = alone.losses(SCALES[:, None]) @ alone.weights + surprise(SCALES, usual["memory"], SCALE_DOUBT)
    mix = {"memory": float(SCALES[losses.argmin()])}
    centres, doubts = usual | {"memory": _MEMORY_SHARE * mix["memory"]}, dict.fromkeys(evidence.scores, _DOUBT)
    for name in sorted(evidence.scores.keys() - mix.keys(), key=lambda name: (-len(evidence.scores[name]), name)):
        part = evidence.of([*mix, name])
        if name not in presumed and (part.shares.sum() < _FEWEST_SAMPLES or len(part.columns.unique()) < 2):
            continue
        if len(part.columns) < len(evidence.columns):  # what more rows have said is the usual now
            centres |= {each: _SECOND_SHARE * weight for each, weight in mix.items()}
            doubts |= dict.fromkeys(mix, _SECOND_DOUBT)
        search = _Search(part, {each: centres[each] for each in part.scores})
        found = search.best(torch.tensor([doubts[each] for each in part.scores]))
        # The gain must be the view's own, and not that of the others' new weights.
        before, without = torch.tensor([*mix.values(), 0.0]), torch.cat([found[:-1], torch.zeros(1)])
        mixes = torch.stack([before, without, found])
        losses, right = search.losses(mixes), search.right(mixes)
        gains = all(map(search.is_clearly_positive, losses[:2] - losses[2]))
        if name in presumed or (gains and not search.is_clearly_positive(right[0] - right[2])):
            mix = dict(zip(part.scores, found.tolist(), strict=True))
    return mix


class _Search:
    def __init__(self, evidence: Evidence, usual: dict[str, float]) -> None:
        field = contenders(evidence.logits(usual), evidence.columns)
        self._scores = torch.stack([each.gather(1, field).T for each in evidence.scores.values()])
        self._log_prior, self._classes = evidence.log_prior[field].T.contiguous(), len(evidence.log_prior)
        self._usual, self.weights = torch.tensor([*usual.values()]), evidence.weights

    def losses(self, mixes: Tensor) -> Tensor:
        """Each sample's log loss, for mixes [G, V]."""
        return robust_loss(self._logits(mixes), self.weights, self._classes)

    def right(self, mixes: Tensor) -> Tensor:
        return (self._logits(mixes).argmax(1) == 0).float()

    def _logits(self, mixes: Tensor) -> Tensor:
        """The samples come last, since a softmax across a few dozen contenders is not vectorized."""
        return torch.einsum("gv,vkn->gkn", mixes, self._scores).add_(self._log_prior)

    def best(self, doubts: Tensor) -> Tensor:
        """One weight at a time, and then all together."""
        mix, axes = self._usual, torch.cat([torch.eye(len(doubts)), torch.ones(1, len(doubts))])
        for axis in torch.cat([axes.repeat(_SWEEPS, 1), axes[-1:] / 4]):  # a whole step shows in the confidence
            mixes = mix * _STEPS[:, None] ** axis
            costs = self.losses(mixes) @ self.weights + (0.5 * ((mixes / self._usual).log() / doubts) ** 2).sum(1)
            mix = mixes[costs.argmin()]
        return mix

    def is_clearly_positive(self, values: Tensor) -> bool:
        """Is their weighted mean above its standard error?"""
        total = self.weights.sum()
        mean = values @ self.weights / total
        return bool(mean > _ROUNDING + ((values - mean).square() @ self.weights).sqrt() / total)
