"""An image's colours, which an encoder that was trained to ignore light hardly sees.

Two soft histograms. The first is of hue and saturation, whatever the brightness, and favours the middle of the frame.
Its fourth root lets a small lamp count. The second is of red, green and blue, and tells one scene from another.
"""

import torch
from torch import Tensor

_HUE_BINS, _SHADE_BINS = 9, 5
HUES, SHADES = slice(0, _HUE_BINS**2), slice(_HUE_BINS**2, None)
COLOURS = _HUE_BINS**2 + _SHADE_BINS**3
_SAMPLED = 42  # pixels along a side, at least
_DARK = 0.1  # what is darker than this has no hue to speak of
_MIDDLE = 0.5  # the weights' standard deviation, in half frames
_FLOOR = 1e-5  # keeps the root from magnifying one pixel's rounding


def colours(pixels: Tensor) -> Tensor:
    """uint8 [N, H, W, 3] to fp16 [N, COLOURS]."""
    down, across = (max(side // _SAMPLED, 1) for side in pixels.shape[1:3])
    some = pixels[:, down // 2 :: down, across // 2 :: across]
    rows, columns = (torch.linspace(-1, 1, side, device=pixels.device) for side in some.shape[1:3])
    weights = (-(rows[:, None] ** 2 + columns**2) / (2 * _MIDDLE**2)).flatten().softmax(0)
    red, green, blue = (some.permute(3, 0, 1, 2).contiguous().flatten(2).float() / 255).unbind()
    span = 2 * (torch.maximum(torch.maximum(red, green), blue) + _DARK)
    first, second = (_binned(each / span + 0.5, _HUE_BINS) for each in (red - green, (red + green) / 2 - blue))
    hues = ((first * weights) @ second.mT).flatten(1)
    pairs = (_binned(red, _SHADE_BINS)[:, :, None] * _binned(green, _SHADE_BINS)[:, None]).flatten(1, 2)
    shades = (pairs @ _binned(blue, _SHADE_BINS).mT).flatten(1) / len(weights)
    return torch.cat([(hues + _FLOOR) ** 0.25, shades.sqrt()], dim=1).half()


def _binned(values: Tensor, bins: int) -> Tensor:
    """[N, P] from 0 to 1, to [N, bins, P]: each value is shared between its two nearest bins."""
    centres = torch.arange(bins, dtype=values.dtype, device=values.device)[:, None]
    return (values[:, None] * (bins - 1) - centres).abs_().neg_().add_(1).relu_()
