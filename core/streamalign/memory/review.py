"""Which unlabeled images are most worth a label, with similar ones grouped."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from streamalign.memory.plda import Plda

_MOST_CANDIDATES = 1000
_DOUBT_TO_REVIEW = 0.75
_GROUP_DISTANCE = 0.6  # mean cosine distance at which two groups stay apart


@dataclass(frozen=True)
class Group:
    rows: list[int]  # the most typical first
    suggestion: int | None  # a column; None if the group looks like a new class


def review(
    plda: Plda, features: Tensor, confidence: Tensor, novelty: Tensor, columns: Tensor, unknown_rate: float
) -> list[Group]:
    """Groups of rows, those that would teach most first. Confident, familiar images come last, each alone."""
    doubt = torch.maximum(novelty, 1 - confidence**2)
    order = doubt.argsort(descending=True, stable=True)
    count = min(int((doubt > _DOUBT_TO_REVIEW).sum()), _MOST_CANDIDATES)
    # Directions in which classes differ count; those that vary only within a class do not.
    points = torch.nn.functional.normalize(plda.project(features) * (plda.psi / (1 + plda.psi)).sqrt())
    unknown = novelty > 1 - unknown_rate
    # Only unknown images may be called a new class, so they form groups of their own.
    sides = [rows[side] for rows in _clusters(order[:count], points) for side in (unknown[rows], ~unknown[rows])]
    groups = sorted(filter(len, sides), key=lambda rows: -float((doubt[rows] - 0.5).sum()))

    def describe(rows: Tensor) -> Group:
        typical = rows[(points[rows] @ points[rows].mean(0)).argsort(descending=True, stable=True)]
        return Group(typical.tolist(), None if unknown[rows].all() else int(columns[rows].mode().values))

    return [describe(rows) for rows in (*groups, *order[count:_MOST_CANDIDATES, None])]


def _clusters(rows: Tensor, points: Tensor) -> list[Tensor]:
    if len(rows) < 2:
        return list(rows[:, None])
    from scipy.cluster import hierarchy  # slow to import, and a server may never need it

    members = hierarchy.fcluster(
        hierarchy.linkage(points[rows].numpy(), "average", "cosine"), _GROUP_DISTANCE, "distance"
    )
    return [rows[torch.from_numpy(members == group)] for group in np.unique(members)]
