"""Calibrates the memory on each class's latest samples, every one scored by a memory that leaves it out."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.memory.copies import sizes
from streamalign.memory.ledger import Rows
from streamalign.memory.novelty import rank, strangeness
from streamalign.memory.plda import Plda

USUAL_SCALE = 0.2
SCALES = USUAL_SCALE * 2 ** (torch.arange(-48, 33) / 12)
_WRONG_LABEL_RATES = torch.tensor([1e-4, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3])
SCALE_DOUBT = 0.35  # standard deviation of log(scale) before any evidence
_RIVALS = 24
_FEWEST_KNOWN, _IMAGINED = 20, 100
_DISTANCE_DOUBT = 0.08  # standard deviation of log(distance from the class): photos vary more than a Gaussian
_MOST_SAMPLES, _FEWEST_SAMPLES, _MOST_SCORES = 2000, 200, 1_000_000


@dataclass(frozen=True)
class Recent:
    """K learned samples with their left-out scores."""

    points: Tensor  # [K, d]
    columns: Tensor  # [K]
    ages: Tensor  # [K] later samples of the same class
    scores: Tensor  # [K, C + 1]
    strangeness: Tensor  # [K]
    shares: Tensor  # [K] of one sample's evidence: less than 1 for a near-copy

    @classmethod
    def of(cls, rows: Rows, groups: Tensor, plda: Plda, class_ids: Tensor) -> "Recent":
        """`plda` counts each of the `groups` of near-copies once, and a sample that leaves takes its group along."""
        wanted = min(_MOST_SAMPLES, max(_FEWEST_SAMPLES, _MOST_SCORES // max(len(class_ids), 1)))
        columns = torch.searchsorted(class_ids, rows.class_ids)
        newest_first = (plda.counts[columns] > 1.5).nonzero()[:, 0].flip(0)
        chosen = newest_first[rows.ages[newest_first].argsort(stable=True)[:wanted]]
        chosen = torch.isin(groups, groups[chosen])
        points, columns, ages, shares = (
            plda.project(rows.features[chosen]),
            *(each[chosen] for each in (columns, rows.ages, 1 / sizes(groups))),
        )
        together = groups[chosen] if (shares < 1).any() else None
        scores = plda.scores_left_out(points, columns, together)
        if not len(points):
            return cls(points, columns, ages, scores, torch.zeros(0), shares)
        pairs = plda.pairs_left_out(points, columns, scores[:, :-1].argmax(1), together)
        return cls(points, columns, ages, scores, strangeness(scores, *pairs), shares)


@dataclass(frozen=True)
class Calibration:
    scale: float  # turns the memory's scores into logits
    strangeness: Tensor  # of known-class images, ascending
    shares: Tensor  # the share of those images below each, from 0

    @classmethod
    def of(cls, strangeness: Tensor, weights: Tensor, scale: float = USUAL_SCALE) -> "Calibration":
        ordered, order = strangeness.sort()
        shares = torch.cat([torch.zeros(1), weights[order].cumsum(0) / (weights.sum() + 1)])
        # A small class makes the effective number small, but what lies beyond every sample is rare by their true one.
        shares[-1] = len(weights) / (len(weights) + 1)
        return cls(scale, ordered, shares)

    @classmethod
    def fit(cls, recent: Recent, log_prior: Tensor, plda: Plda) -> "Calibration":
        weights = traffic_weights(recent.columns, log_prior, recent.shares)
        known = recent.strangeness, weights
        if (lacking := _FEWEST_KNOWN - len(weights)) > 0 and len(log_prior):
            imagined = _imagined(plda)
            each = torch.full_like(imagined, lacking / len(imagined))
            known = torch.cat([recent.strangeness, imagined]), torch.cat([weights, each])
        if not len(weights):
            return cls.of(*known)
        scores = recent.scores[:, :-1]
        field = contenders(scores, recent.columns)
        rivals, priors = (each.T.contiguous() for each in (scores.gather(1, field), log_prior[field]))
        logits = torch.addcmul(priors, SCALES[:, None, None], rivals)
        loss = (robust_loss(logits, weights, len(log_prior)) * weights).sum(1)
        loss += surprise(SCALES, USUAL_SCALE, SCALE_DOUBT)
        return cls.of(*known, float(SCALES[loss.argmin()]))

    @property
    def usual_limit(self) -> float:
        """The strangeness that 95% of the known images stay under, or all if they are few."""
        return float(self.strangeness[min(int((self.shares[1:] < 0.95).sum()), len(self.strangeness) - 1)])

    def novelty(self, strangeness: Tensor) -> Tensor:
        return rank(strangeness, self.strangeness, self.shares)


def _imagined(plda: Plda) -> Tensor:
    """The strangeness of images that the memory expects of its classes, for want of real ones."""
    columns = torch.arange(_IMAGINED) % len(plda.counts)
    doubt = 1 / (plda.counts[columns, None] * plda.psi + 1)
    noise = torch.randn(doubt.shape, generator=torch.Generator().manual_seed(0))
    noise *= (_DISTANCE_DOUBT * torch.special.ndtri((torch.arange(_IMAGINED)[:, None] + 0.5) / _IMAGINED)).exp()
    points = (1 - doubt) * plda.means[columns] + noise * (1 + plda.psi * doubt).sqrt()
    scores = plda.scores(points)
    return strangeness(scores, points, plda.means[scores[:, :-1].argmax(1)])


def surprise(values: Tensor, usual: float, doubt: float) -> Tensor:
    """The log loss of a log-normal prior, up to a constant."""
    return 0.5 * ((values / usual).log() / doubt) ** 2


def traffic_weights(columns: Tensor, log_prior: Tensor, shares: Tensor) -> Tensor:
    """Weights that give samples the class mix of the prior, summing to their effective number."""
    weights = log_prior[columns].exp() / columns.bincount(shares)[columns].float()
    return shares * weights * (shares @ weights) / (shares @ weights**2)


def contenders(scores: Tensor, columns: Tensor) -> Tensor:
    """Each row's true column, then its strongest rivals. The others hardly touch its loss."""
    rivals = scores.scatter(1, columns[:, None], -math.inf).topk(min(_RIVALS, scores.shape[1] - 1)).indices
    return torch.cat([columns[:, None], rivals], dim=1)


def robust_loss(logits: Tensor, weights: Tensor, classes: int) -> Tensor:
    """Log loss [G, K] of logits [G, contenders, K], allowing for the share of wrong labels that fits best."""
    right = logits.softmax(1)[:, 0]
    rates = _WRONG_LABEL_RATES[:, None, None]
    by_slip = rates / max(classes - 1, 1)
    logs = ((1 - rates - by_slip) * right).add_(by_slip).log_()
    return -logs[(logs @ weights).argmax(0), torch.arange(len(right))]
