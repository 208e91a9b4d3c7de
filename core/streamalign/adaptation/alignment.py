"""StreamAlign's mathematics: running geometry, transport onto the prior, and the contrastive loss.

Shrinkage keeps a covariance's condition number below 10·d, so float32 is enough.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.bundle import Prior
from streamalign.config import LearningConfig
from streamalign.tensors import shrink

SHRINKAGE = 0.1  # of Σ_cur


@dataclass(frozen=True)
class Geometry:
    """m and Σ_cur. Formats 1 and 2 have them in float64."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def start(cls, prior: Prior) -> "Geometry":
        return cls(prior.mean, prior.between + prior.within)

    def toward(self, features: Tensor, share: Tensor | float) -> "Geometry":
        """The geometry of a mixture in which `features` [N, d] have this share."""
        mean = features.detach().mean(0)
        shift, centred = mean - self.mean, features.detach() - mean
        spread = torch.cat([centred * (share / len(features)) ** 0.5, shift[None] * (share * (1 - share)) ** 0.5])
        return Geometry(self.mean + share * shift, ((1 - share) * self.covariance).addmm_(spread.T, spread))


def running_share(steps: Tensor, config: LearningConfig) -> Tensor:
    """The next step's share of the running geometry. The prior counts as four steps, and fades like them."""
    return (1 / (steps + 5)).clamp(config.step_size / config.geometry_samples, 1.0)


@dataclass(frozen=True)
class Reference:
    """Where features are taken to."""

    mean: Tensor  # μ̄, or zero
    factor: Tensor  # L_pre

    @classmethod
    def of(cls, prior: Prior, config: LearningConfig) -> "Reference":
        factor = torch.linalg.cholesky_ex(shrink(prior.between, config.prior_shrinkage)).L
        return cls(prior.mean * config.add_prior_mean, factor)


@dataclass(frozen=True)
class Transport:
    """f̂ = (f − m) A with A = L_cur⁻ᵀ L_preᵀ, so that Aᵀ Σ_cur A = Σ_pre, both as shrunk."""

    mean: Tensor  # m
    factor: Tensor  # L_cur
    reference: Reference

    @classmethod
    def between(cls, geometry: Geometry, reference: Reference) -> "Transport":
        # cholesky_ex does not wait for the GPU. A failure shows later, as a non-finite update.
        factor = torch.linalg.cholesky_ex(shrink(geometry.covariance.float(), SHRINKAGE)).L
        return cls(geometry.mean.float(), factor, reference)

    def __call__(self, features: Tensor) -> Tensor:
        """For a step's few rows, a solve costs less than A does."""
        white: Tensor = torch.linalg.solve_triangular(self.factor.T, features - self.mean, upper=True, left=False)
        return white @ self.reference.factor.T + self.reference.mean

    def blend(self, alpha: float) -> tuple[Tensor, Tensor]:
        """The matrix and the offset of f_trans = (1 − α) f + α f̂."""
        matrix = alpha * torch.linalg.solve_triangular(self.factor.T, self.reference.factor.T, upper=True)
        offset = alpha * self.reference.mean - self.mean @ matrix
        matrix.diagonal().add_(1 - alpha)
        return matrix.contiguous(), offset

    def distances(self, alpha: float) -> tuple[float, float]:
        """‖Σ − Σ_pre‖ / ‖Σ_pre‖ for the covariance of f, and for that of f_trans."""
        target = self.reference.factor
        factors = torch.stack([self.factor, torch.lerp(self.factor, target, alpha)])  # since Aᵀ L_cur = L_pre
        covariance = target @ target.T
        before, after = ((factors @ factors.mT - covariance).norm(dim=(1, 2)) / covariance.norm()).tolist()
        return before, after


def contrastive_loss(features: Tensor, aligned: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Supervised contrastive loss over the 2N unit vectors of f and f̂."""
    vectors, labels = functional.normalize(torch.cat([features, aligned])), labels.repeat(2)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_shares = (vectors @ vectors.T / temperature).masked_fill(itself, -torch.inf).log_softmax(1)
    positive = (labels[:, None] == labels) & ~itself
    return -(log_shares.masked_fill(~positive, 0).sum(1) / positive.sum(1)).mean()
