"""Has the traffic changed? Compares predicted images with recently learned ones, in the frozen view.

Each image is compared with learned images that get the same prediction, so another mix of known classes is no drift.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.memory.calibration import Calibration, Recent
from streamalign.memory.plda import Plda

_NOVELTY_SIGMAS = 3.5
_SHIFT_OVER_NOISE = 2.5
_NOVELTY_OF_A_SHIFT = 0.06  # a mix of hard classes has more misread images, and those look strange
# Novelty is a rank. Its fourth power stresses the strangest images, and has this mean and variance.
_POWER, _USUAL_MEAN, _USUAL_VARIANCE = 4, 1 / 5, 16 / 225
_FEWEST_REFERENCES = 30


@dataclass(frozen=True)
class DriftReference:
    """By predicted class: what learned images look like, with the latest weighing most."""

    samples: int
    sizes: Tensor  # [C] effective samples
    points: Tensor  # [C, d]
    novelty: Tensor  # [C] the mean of its power
    spread: float  # mean squared distance of an image from its class's point

    @classmethod
    def fit(cls, recent: Recent, plda: Plda, calibration: Calibration) -> "DriftReference":
        classes = len(plda.counts)
        if not len(recent.columns):
            return cls(0, torch.ones(classes), plda.means, torch.full((classes,), _USUAL_MEAN), 1.0)
        predicted = recent.scores[:, :-1].argmax(1)
        weights = recent.shares * (-recent.ages * recent.shares / max(15, 250 / classes)).exp()
        # Each class starts with one typical image, so that one with no recent samples has a reference too.
        total = torch.ones(classes).index_add(0, predicted, weights)
        sizes = total**2 / torch.ones(classes).index_add(0, predicted, weights**2 / recent.shares)
        points = plda.means.index_add(0, predicted, weights[:, None] * recent.points) / total[:, None]
        novelty = torch.full((classes,), _USUAL_MEAN).index_add(
            0, predicted, weights * calibration.novelty(recent.strangeness) ** _POWER
        )
        spread = ((recent.points - points[predicted]) ** 2).sum(1) @ weights / weights.sum()
        return cls(round(float(recent.shares.sum())), sizes, points, novelty / total, float(spread))

    def score(self, points: Tensor, predicted: Tensor, novelty: Tensor, shift: float) -> float:
        """Above 1 is drift: the images are stranger than they should be, or all moved one way."""
        if self.samples < _FEWEST_REFERENCES:
            return 0.0
        shares = predicted.bincount(minlength=len(self.sizes)) / len(predicted)
        noise = 1 / len(predicted) + (shares**2 / self.sizes).sum()
        excess = (novelty**_POWER - self.novelty[predicted]).mean() - _NOVELTY_OF_A_SHIFT * shift**2
        stranger = excess / (_USUAL_VARIANCE * noise).sqrt()
        residuals = points - self.points[predicted]
        spread = max(self.spread, float((residuals**2).sum(1).mean()), 1e-9)
        moved = (residuals.mean(0) ** 2).sum() / (spread * noise)
        return max(float(stranger) / _NOVELTY_SIGMAS, float(moved) / _SHIFT_OVER_NOISE)


def class_shift(predicted: Tensor, learned: Tensor) -> float:
    """Total variation between the predicted and the learned class mix, beyond what sampling alone gives."""
    shares = learned.float() / learned.sum()
    draws = torch.multinomial(shares, 8 * len(predicted), replacement=True, generator=torch.Generator().manual_seed(0))

    def distance(columns: Tensor) -> float:
        return float((columns.bincount(minlength=len(shares)) / len(columns) - shares).abs().sum() / 2)

    chance = sum(map(distance, draws.chunk(8))) / 8
    return max(0.0, (distance(predicted) - chance) / max(1 - chance, 1e-6))
