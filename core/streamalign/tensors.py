"""Small tensor operations that the learners share."""

import torch
from torch import Tensor


def shrink(covariance: Tensor, ratio: float) -> Tensor:
    """(1 − r)·S + r·tr(S)/d·I"""
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    return (1 - ratio) * covariance + ratio * covariance.diagonal().mean() * identity


def grown(rows: Tensor, count: int) -> Tensor:
    """A copy with at least `count` rows; new ones are zero."""
    return torch.cat([rows, rows.new_zeros(max(count - len(rows), 0), *rows.shape[1:])])


def rank_in_class(class_ids: Tensor) -> Tensor:
    """For each position, how many earlier ones have the same class."""
    ordered, order = class_ids.sort(stable=True)
    ranks = torch.arange(len(ordered)) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter(0, order, ranks)
