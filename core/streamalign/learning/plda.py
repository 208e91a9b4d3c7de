"""The memory: a two-covariance Gaussian model (PLDA) solved from the statistics.

In the basis where the within-class covariance is I and the between-class one is diag(ψ), a class with n samples and
mean x̄ predicts N(nψ/(nψ+1)·x̄, 1 + ψ/(nψ+1)). With n = 0 that is the Gaussian of a class never seen.
N images, C classes, d features.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.learning.statistics import Statistics
from streamalign.learning.tensors import grown, shrink

PSEUDO_SAMPLES = 100
WITHIN_SHRINKAGE = 0.1
BETWEEN_SHRINKAGE = 0.3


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
        counts, means = statistics.counts[class_ids], statistics.means[class_ids]
        freedom = float(counts.sum()) - len(counts) + PSEUDO_SAMPLES
        within = shrink((statistics.scatter + PSEUDO_SAMPLES * prior.within.double()) / freedom, WITHIN_SHRINKAGE)
        identity = torch.eye(len(within), dtype=torch.float64)
        within += 1e-9 * prior.between.diagonal().mean() * identity  # a prep on copies of a few images has no spread
        whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(within), identity, upper=False).T
        psi, rotation = torch.linalg.eigh(whiten.T @ shrink(prior.between.double(), BETWEEN_SHRINKAGE) @ whiten)
        basis, centre = (whiten @ rotation).float(), means.mean(0) if len(means) else prior.mean.double()
        projected = (means - centre).float() @ basis
        return cls(centre.float(), basis, psi.float(), counts.float(), projected, (1 - WITHIN_SHRINKAGE) / freedom)

    def project(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.basis

    def scores(self, points: Tensor) -> Tensor:
        """Log densities [N, C + 1], up to a constant. The last column is the class never seen."""
        precision, weighted, offset = self._terms
        return points @ weighted.T - 0.5 * (points**2) @ precision.T + offset

    def scores_left_out(self, points: Tensor, columns: Tensor) -> Tensor:
        """The scores that learned samples would get from a memory that lacked each in turn.

        A sample leaves its class's mean, and the within-class covariance by Sherman–Morrison:
        (D − vᵀv)⁻¹ = D⁻¹ + D⁻¹vᵀvD⁻¹ / (1 − vD⁻¹vᵀ).
        """
        others = (self.counts[columns, None] - 1).clamp_min(0)
        residual = points - self.means[columns]
        removed = residual * (self.leverage * (others + 1) / others.clamp_min(1)).sqrt()
        precision, weighted, _ = self._terms
        along = (points * removed) @ precision.T - removed @ weighted.T
        scores = self.scores(points) - _downdate(along, removed**2 @ precision.T)

        mean, own = self._gaussian(others, self.means[columns] - residual / others.clamp_min(1))
        own_score = 0.5 * (own.log() - own * (points - mean) ** 2).sum(1)
        own_score -= _downdate(((points - mean) * own * removed).sum(1), (own * removed**2).sum(1))
        return scores.scatter(1, columns[:, None], own_score[:, None])

    @cached_property
    def _terms(self) -> tuple[Tensor, Tensor, Tensor]:
        rows = len(self.counts) + 1
        mean, precision = self._gaussian(grown(self.counts, rows)[:, None], grown(self.means, rows))
        return precision, mean * precision, 0.5 * (precision.log() - precision * mean**2).sum(1)

    def _gaussian(self, counts: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
        doubt = 1 / (counts * self.psi + 1)
        return (1 - doubt) * means, 1 / (1 + self.psi * doubt)


def _downdate(along: Tensor, leverage: Tensor) -> Tensor:
    rest = (1 - leverage).clamp_min(0.02)  # a faded sample has less weight than is taken out here
    return 0.5 * (along**2 / rest + rest.log())
