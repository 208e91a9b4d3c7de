"""A head for the adapted view that does not go stale.

A trained head's rows for old classes fall behind as the adapter moves. Here the memory's statistics, which never
move, are carried into the adapted view by a linear map fitted on held-out samples seen in both views.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.bundle import Prior
from streamalign.memory.plda import within_covariance
from streamalign.memory.statistics import Statistics
from streamalign.storage import to_device
from streamalign.tensors import grown, shrink

_RIDGE = 400  # pseudo-samples that say the adapter only shifts the features
_RESIDUAL_DOUBT = 20  # pseudo-samples that say the map fits a class
_SHRINKAGE = 0.15
SCALE = 10


@dataclass(frozen=True)
class Carry:
    """adapted ≈ frozen · matrix + offset + the class's residual"""

    matrix: Tensor  # [d, d]
    offset: Tensor  # [d]
    residuals: Tensor  # [C, d] by class id
    whiten: Tensor  # [d, d] makes the adapted view's within-class covariance I

    @classmethod
    def fit(cls, frozen: Tensor, adapted: Tensor, class_ids: Tensor, statistics: Statistics, prior: Prior) -> "Carry":
        """It is fitted on the prior's device."""
        home, device = class_ids.device, prior.mean.device
        frozen, adapted, class_ids = frozen.to(device).float(), adapted.to(device).float(), class_ids.to(device)
        within = within_covariance(to_device(statistics, device), prior).float()
        identity = torch.eye(len(within), device=device)
        centred, change = frozen - frozen.mean(0), adapted - frozen
        ridge = _RIDGE * within.diagonal().mean() * identity
        matrix = identity + torch.linalg.solve(centred.T @ centred + ridge, centred.T @ (change - change.mean(0)))
        offset = adapted.mean(0) - frozen.mean(0) @ matrix
        errors = adapted - frozen @ matrix - offset
        sizes = class_ids.bincount(minlength=len(statistics.means))[:, None]
        residuals = errors.new_zeros(statistics.means.shape).index_add(0, class_ids, errors) / (sizes + _RESIDUAL_DOUBT)
        errors -= residuals[class_ids]
        covariance = shrink(matrix.T @ within @ matrix + errors.T @ errors / len(errors), _SHRINKAGE)
        whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), identity, upper=False).T
        return to_device(cls(matrix, offset, residuals, whiten), home)

    def head(self, statistics: Statistics, class_ids: Tensor) -> "Head":
        """Any statistics will do, so classes learned since the fit get a row too."""
        matrix, offset, residuals = self._whitened
        means = grown(residuals, len(statistics.means)).addmm_(statistics.means.float(), matrix)[class_ids]
        centre = means.mean(0)
        return Head(self.whiten, -centre - offset, functional.normalize(means.sub_(centre)).mul_(SCALE))

    @cached_property
    def _whitened(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.matrix @ self.whiten, self.offset @ self.whiten, self.residuals @ self.whiten


@dataclass(frozen=True)
class Head:
    """Scores an affine image of the adapted features: by scaled cosines, or with a `bias` by plain logits."""

    matrix: Tensor
    offset: Tensor
    rows: Tensor  # [C, d] by column; their length is the cosines' scale
    bias: Tensor | None = None  # [C]

    def __call__(self, features: Tensor) -> Tensor:
        return head_scores(features, self.matrix, self.offset, self.rows, self.bias)


def head_scores(features: Tensor, matrix: Tensor, offset: Tensor, rows: Tensor, bias: Tensor | None) -> Tensor:
    points = features @ matrix + offset
    return functional.normalize(points) @ rows.T if bias is None else points @ rows.T + bias
