"""Views of an image that keep its class, and how they move its features. N images, d features."""

import torch
from torch import Tensor
from torch.nn import functional

DRAWS = 8  # uniform numbers that decide one view
_LEAST_SIDE = 0.8
_LIGHT = 0.5  # the most that the logarithms of gain and gamma change
_WEIGHT = 4.0  # these views are mild, and the images of a class differ by more


def varied(pixels: Tensor, draws: Tensor) -> Tensor:
    """One view of each of uint8 images [N, H, W, 3]: reframed or relit, as its row of `draws` [N, DRAWS] decides."""
    images, reframes = pixels.permute(0, 3, 1, 2) / 255, draws[:, 0, None, None, None] < 0.5
    views = torch.where(reframes, _reframed(images, draws[:, 1:6]), _relit(images, draws[:, 6:]))
    return (255 * views.clamp(0, 1)).round().byte().permute(0, 2, 3, 1).contiguous()


def covariance(moves: Tensor) -> Tensor:
    """What views add to W_pre, from their features less those of their images, [N, d]."""
    return (_WEIGHT * moves.double().T @ moves.double() / len(moves)).float()


def _reframed(images: Tensor, draws: Tensor) -> Tensor:
    """A crop that lies inside the image, mirrored half of the time."""
    sides = _LEAST_SIDE + (1 - _LEAST_SIDE) * draws[:, :2]
    centres = (1 - sides) * (2 * draws[:, 2:4] - 1)
    sides[:, 0] *= torch.where(draws[:, 4] < 0.5, -1, 1)
    frames = torch.cat([sides.diag_embed(), centres[:, :, None]], dim=2)
    grid = functional.affine_grid(frames, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False)


def _relit(images: Tensor, draws: Tensor) -> Tensor:
    gain, gamma = (_LIGHT * (2 * draws - 1)).exp().T[:, :, None, None, None]
    return images.pow(gamma).mul(gain)
