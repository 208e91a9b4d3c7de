"""StreamAlign's mathematics: running geometry, transport onto the prior, and the contrastive loss."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.bundle import Prior
from streamalign.tensors import shrink

SHRINKAGE = 0.1


@dataclass(frozen=True)
class Geometry:
    """m and Σ_cur, in float64."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def start(cls, prior: Prior) -> "Geometry":
        return cls(prior.mean.double(), prior.between.double() + prior.within.double())

    def toward(self, features: Tensor, share: float) -> "Geometry":
        """The geometry of a mixture in which `features` [N, d] have this share."""
        features = features.detach().double()
        shift, centred = features.mean(0) - self.mean, features - features.mean(0)
        old = self.covariance + share * torch.outer(shift, shift)
        return Geometry(self.mean + share * shift, (1 - share) * old + share * centred.T @ centred / len(features))


@dataclass(frozen=True)
class Transport:
    """f̂ = (f − m) A + μ̄ with A = L_cur⁻ᵀ L_preᵀ, so that Aᵀ Σ_cur A = Σ_pre, both as shrunk."""

    source: Tensor
    matrix: Tensor
    target: Tensor

    @classmethod
    def between(cls, geometry: Geometry, prior: Prior) -> "Transport":
        # cholesky_ex does not wait for the GPU. A failure shows later, as a non-finite update.
        current = torch.linalg.cholesky_ex(shrink(geometry.covariance, SHRINKAGE)).L
        matrix = torch.linalg.solve_triangular(current.T, _factor(prior.between).T, upper=True)
        return cls(geometry.mean.float(), matrix.float(), prior.mean)

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.source) @ self.matrix + self.target

    def blend(self, features: Tensor, alpha: float) -> Tensor:
        """f_trans = (1 − α) f + α f̂"""
        return torch.lerp(features, self(features), alpha)


@functools.lru_cache(8)
def _factor(between: Tensor) -> Tensor:
    factor: Tensor = torch.linalg.cholesky_ex(shrink(between.double(), SHRINKAGE)).L
    return factor


def contrastive_loss(features: Tensor, aligned: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Supervised contrastive loss over the 2N unit vectors of f and f̂."""
    vectors, labels = functional.normalize(torch.cat([features, aligned])), labels.repeat(2)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_shares = (vectors @ vectors.T / temperature).masked_fill(itself, -torch.inf).log_softmax(1)
    positive = (labels[:, None] == labels) & ~itself
    return -(log_shares.masked_fill(~positive, 0).sum(1) / positive.sum(1)).mean()


def distances_from_prior(geometry: Geometry, prior: Prior, alpha: float) -> tuple[float, float]:
    """‖Σ − Σ_pre‖ / ‖Σ_pre‖ for the covariance of f, and for that of f_trans."""
    matrix = Transport.between(geometry, prior).matrix.double()
    blend = torch.lerp(torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device), matrix, alpha)
    current, reference = shrink(geometry.covariance, SHRINKAGE), shrink(prior.between.double(), SHRINKAGE)
    before, after = ((each - reference).norm() / reference.norm() for each in (current, blend.T @ current @ blend))
    return float(before), float(after)
