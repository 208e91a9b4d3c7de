"""A vote of recent samples in the frozen view, for classes that are not one Gaussian blob."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.memory.plda import Plda

MOST_VOTERS = 10_000
_SHARPNESS = 30
SCALE = 10  # that of the adapted view's head


@dataclass(frozen=True)
class Neighbours:
    directions: Tensor  # [K, d] of unit length, in the memory's basis; fp16, since they travel to each replica
    columns: Tensor  # [K + L]
    late: Tensor | None = None  # [L, d] more directions, apart so that a lone label leaves the others as they are

    @classmethod
    def of(cls, features: Tensor, ids: Tensor, plda: Plda, class_ids: Tensor) -> "Neighbours":
        """Each class's mean votes too, so a class that has left the ledger has a voter."""
        directions = torch.cat([functional.normalize(each).half() for each in (plda.project(features), plda.means)])
        return cls(directions, torch.searchsorted(class_ids, torch.cat([ids, class_ids])).to(features.device))

    def joined(self, points: Tensor, columns: Tensor) -> "Neighbours":
        return Neighbours(self.directions, torch.cat([self.columns, columns]), functional.normalize(points).half())

    def voters(self) -> Tensor:
        return self.directions if self.late is None else torch.cat([self.directions, self.late])

    def scores(self, points: Tensor) -> Tensor:
        return votes(points, self.voters().float(), self.columns, self.columns.bincount())


def votes(points: Tensor, directions: Tensor, columns: Tensor, sizes: Tensor) -> Tensor:
    """[N, C]: a soft maximum of the cosines to each class's voters, whatever their number."""
    each = (_SHARPNESS * functional.normalize(points) @ directions.T).exp()
    totals = points.new_zeros(points.shape[0], sizes.shape[0]).scatter_add(1, columns.expand_as(each), each)
    return (totals / sizes).log() * (SCALE / _SHARPNESS)
