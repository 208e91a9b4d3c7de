"""How strange an image is to the memory. Calibration turns this into a rank among known-class images."""

from torch import Tensor
from torch.nn import functional

_COSINE_WEIGHT = 0.3  # for each dimension, since log densities spread with their number


def strangeness(scores: Tensor, points: Tensor, means: Tensor) -> Tensor:
    """Log density under a class never seen, less that under the best known class, less a share of the cosine to it.

    `means` [N, d] holds the mean of each image's best class.
    """
    cosine = functional.cosine_similarity(points, means)
    return scores[:, -1] - scores[:, :-1].amax(1) - _COSINE_WEIGHT * points.shape[1] * cosine


def rank(values: Tensor, known: Tensor, shares: Tensor) -> Tensor:
    """The share of known-class images that look more familiar. It counts, since ONNX has no binary search."""
    return shares[(known < values[:, None]).sum(1)]
