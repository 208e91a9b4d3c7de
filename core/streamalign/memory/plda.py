"""The memory: a two-covariance Gaussian model (PLDA) solved from the statistics.

In the basis where the within-class covariance is I and the between-class one is diag(ψ), a class with n samples and
mean x̄ predicts N(nψ/(nψ+1)·x̄, 1 + ψ/(nψ+1)). With n = 0 that is the Gaussian of a class never seen.
N images, C classes, d features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.memory.statistics import Statistics
from streamalign.storage import to_device
from streamalign.tensors import grown, shrink

PSEUDO_SAMPLES = 100
WITHIN_SHRINKAGE = 0.1
BETWEEN_SHRINKAGE = 0.3


class _Terms(NamedTuple):
    """Classes with the same count share a variance, and many classes have only U counts between them."""

    counts: Tensor  # [U, 1]
    rows: Tensor  # [C + 1] each class's place among those
    precision: Tensor  # [U, d]
    weighted: Tensor  # [C + 1, d] mean · precision
    offset: Tensor  # [C + 1]


@dataclass(frozen=True)
class Plda:
    centre: Tensor  # [d]
    basis: Tensor  # [d, d]
    psi: Tensor  # [d]
    counts: Tensor  # [C]
    means: Tensor  # [C, d] in the basis
    leverage: float  # one sample's weight in the within-class covariance

    @classmethod
    def solve(cls, statistics: Statistics, class_ids: Tensor, prior: Prior) -> "Plda":
        """On the prior's device. Shrinkage keeps the condition number below 10·d, so float32 is enough."""
        home, statistics = class_ids.device, to_device(statistics, prior.mean.device)
        counts, means = statistics.counts[class_ids], statistics.means[class_ids]
        within = shrink(within_covariance(statistics, prior).float(), WITHIN_SHRINKAGE)
        identity = torch.eye(len(within), device=within.device)
        whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(within), identity, upper=False).T
        psi, rotation = torch.linalg.eigh(whiten.T @ shrink(prior.between, BETWEEN_SHRINKAGE) @ whiten)
        basis, centre = whiten @ rotation, means.mean(0) if len(means) else prior.mean.double()
        projected = means.sub_(centre).float() @ basis
        leverage = (1 - WITHIN_SHRINKAGE) / _freedom(statistics)
        return to_device(cls(centre.float(), basis, psi, counts.float(), projected, leverage), home)

    def project(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.basis

    def scores(self, points: Tensor) -> Tensor:
        """Log densities [N, C + 1], up to a constant. The last column is the class never seen."""
        return log_densities(points, *self.terms[1:])

    @property
    def cost_of_noise(self) -> Tensor:
        """[C] what a class's own images lose in log density for each unit of variance in its mean."""
        doubt = 1 / (self.counts[:, None] * self.psi + 1)
        return 0.5 * ((1 - doubt) ** 2 / (1 + self.psi * doubt)).sum(1)

    def scores_left_out(self, points: Tensor, columns: Tensor, groups: Tensor | None = None) -> Tensor:
        """The scores that learned samples would get from a memory that lacked each in turn.

        Without a sample, the within-class covariance is W = I − vᵀv. Its own class, with n others, scores it exactly:
        p(x | others) = N(x − x̄ₙ; W(n+1)/n) · N(x̄ₙ₊₁; B + W/(n+1)) / N(x̄ₙ; B + W/n).
        Samples with the same number in `groups` are near-copies that count as one, and leave together.
        """
        count, mean = self.counts[columns, None], self.means[columns]
        others, (change, removed) = (count - 1).clamp_min(1), self._leaving(points, columns, groups)
        stretch, mean_of_others = count / others, mean + change
        if groups is not None:
            mean = mean_of_others + (points - mean_of_others) / count
        counts, rows, precision, weighted, _ = self.terms
        # For the other classes it is nearly exact: W also enters through the doubt about their means.
        reach = (1 + counts * (self.psi / (counts * self.psi + 1)) ** 2).sqrt()
        along = ((points * removed) @ (reach * precision).T).index_select(1, rows) - removed @ reach[rows].mul_(
            weighted
        ).T
        scores = self.scores(points) - _downdate(along, (removed**2 @ (reach**2 * precision).T).index_select(1, rows))

        def log_density(offset: Tensor, between: Tensor, share_of_within: Tensor) -> Tensor:
            variance, part = between + share_of_within, removed * share_of_within.sqrt()
            whole = -0.5 * (offset**2 / variance + variance.log()).sum(1)
            return whole - _downdate((offset * part / variance).sum(1), (part**2 / variance).sum(1))

        own = log_density(points - mean_of_others, 0 * self.psi, stretch) + log_density(mean, self.psi, 1 / count)
        own -= log_density(mean_of_others, self.psi, 1 / others)
        return scores.scatter(1, columns[:, None], torch.where(count > 1.5, own[:, None], scores[:, -1:]))

    def pairs_left_out(
        self, points: Tensor, columns: Tensor, partners: Tensor, groups: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Learned samples and the means of the classes `partners`, centred and whitened without each sample."""
        change, removed = self._leaving(points, columns, groups)
        means = self.means[partners] + change * (partners == columns)[:, None]
        pairs = torch.stack([points, means]) - change / len(self.means)
        rest = _rest((removed**2).sum(1, keepdim=True)).sqrt()
        pairs += removed * (pairs * removed).sum(-1, keepdim=True) / (rest + rest**2)  # times (I − vᵀv)^−½
        return pairs[0], pairs[1]

    def _leaving(self, points: Tensor, columns: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor]:
        """When a sample leaves: the change of its class's mean, and the v that leaves the within-class covariance."""
        count, residuals = self.counts[columns, None], points - self.means[columns]
        others = (count - 1).clamp_min(1)
        if groups is None:
            return -residuals / others, residuals * (self.leverage * count / others).sqrt()
        # A group's scatter G has a rank for each frame. Ge/√(eᵀGe) is its part along a frame's residual e. To take
        # out e itself would take more than is there, and make the frame look stranger than any real image.
        _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
        centres = residuals.new_zeros(len(sizes), residuals.shape[1]).index_add_(0, numbers, residuals) / sizes[:, None]
        centres, pulled = centres[numbers], torch.empty_like(residuals)
        for size in sizes.unique().tolist():
            rows = (sizes[numbers] == size).nonzero()[:, 0]
            rows = rows[numbers[rows].argsort(stable=True)].view(-1, size)
            pulled[rows] = (frames := residuals[rows]) @ frames.mT @ frames / size
        pulled += centres * (centres * residuals).sum(1, keepdim=True) / others
        lengths = (pulled * residuals).sum(1, keepdim=True).clamp_min(1e-12)
        return -centres / others, pulled * (self.leverage / lengths).sqrt()

    @cached_property
    def terms(self) -> _Terms:
        means = grown(self.means, len(self.means) + 1)
        counts, rows = grown(self.counts, len(means)).unique(return_inverse=True)
        doubt = 1 / (counts[:, None] * self.psi + 1)
        precision = 1 / (1 + self.psi * doubt)
        weighted = precision[rows].mul_(means.mul_((1 - doubt)[rows]))
        offset = 0.5 * (precision.log().sum(1)[rows] - means.mul_(weighted).sum(1))
        return _Terms(counts[:, None], rows, precision, weighted, offset)


def log_densities(points: Tensor, rows: Tensor, precision: Tensor, weighted: Tensor, offset: Tensor) -> Tensor:
    return points @ weighted.T - 0.5 * (points**2 @ precision.T).index_select(1, rows) + offset


def within_covariance(statistics: Statistics, prior: Prior) -> Tensor:
    """The pooled scatter, with pseudo-samples of W_pre."""
    within = (statistics.scatter + PSEUDO_SAMPLES * prior.within.double()) / _freedom(statistics)
    within.diagonal().add_(1e-9 * prior.between.diagonal().mean())  # a prep on copies of a few images has no spread
    return within


def _freedom(statistics: Statistics) -> float:
    return float((statistics.counts - 1).clamp_min(0).sum()) + PSEUDO_SAMPLES


def _downdate(along: Tensor, leverage: Tensor) -> Tensor:
    """What a log density loses when vᵀv leaves its covariance D, from xD⁻¹vᵀ and vD⁻¹vᵀ (Sherman–Morrison)."""
    rest = _rest(leverage)
    return 0.5 * (along**2 / rest + rest.log())


def _rest(leverage: Tensor) -> Tensor:
    return (1 - leverage).clamp_min(0.02)  # a faded sample has less weight than is taken out here
