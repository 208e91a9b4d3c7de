"""How strange an image is to the memory. Calibration turns this into a rank among known-class images."""

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.memory.plda import Plda

_COSINE_WEIGHT = 0.3  # for each dimension, since log densities spread with their number


def strangeness(plda: Plda, points: Tensor, scores: Tensor, left_out: Tensor | None = None) -> Tensor:
    """Log density under a class never seen, less that under the best known class, less a share of the cosine to it.

    For learned samples, `left_out` holds their columns, and `scores` are from `scores_left_out`.
    """
    if not len(points):
        return torch.zeros(0)
    best, columns = scores[:, :-1].max(1)
    pair = (points, plda.means[columns]) if left_out is None else plda.pairs_left_out(points, left_out, columns)
    return scores[:, -1] - best - _COSINE_WEIGHT * points.shape[1] * functional.cosine_similarity(*pair)
