"""Faults of the whole frame, which an encoder is trained to overlook. N images of P patches, M measures.

A frame is measured in light, contrast, sharpness and colour. Each measure may leave the range of the good frames by an
allowance, which covers the usual changes of light.
"""

import torch
from torch import Tensor

FAULTS = ("dark", "washed out", "empty", "blurred", "tinted")
_BLACK, _FLAT = 0.05, 0.004  # below these, light and edges are mostly noise
_PARTS = 10  # the extremes are the mean of one patch in so many
_LIGHT, _CONTRAST, _SHARPNESS, _WARMTH, _GREENNESS = 0.8, 0.9, 0.5, 0.22, 0.16  # allowances
_SLOPE, _AT_THE_LIMIT = 12.0, 6.0  # defect scores: for each allowance, and where one is used up
_BLANK = 36.0  # the score of a frame that has lost all but a twentieth of its contrast


def measures(appearance: Tensor) -> Tensor:
    """[N, P, APPEARANCE] to [N, M]: log light, contrast and sharpness, and the low, mean and high of two hues."""
    red, green, blue, fine, coarse, height = appearance.unbind(-1)
    grey, count = (red + green + blue) / 3, (appearance.shape[1] + _PARTS - 1) // _PARTS

    def high(values: Tensor) -> Tensor:
        return values.topk(count).values.mean(1)

    light, edges = grey.mean(1) + _BLACK, high(coarse) + _FLAT
    # A part may have few edges, as a bare board has. Those few are still high, unless the frame has lost its contrast.
    steps = (height * coarse * coarse).mean(1) / ((coarse * coarse).mean(1) + _FLAT**2) + _FLAT
    ratios = [light, (high(grey) + high(-grey) + steps) / light, (high(fine) + _FLAT) / edges]
    colours = [each for hue in hues(appearance).unbind(-1) for each in (-high(-hue), hue.mean(1), high(hue))]
    return torch.stack([*(each.log() for each in ratios), *colours], dim=1)


def hues(appearance: Tensor) -> Tensor:
    """[..., 2]: warmth and greenness, which more or less light leaves nearly alone."""
    red, green, blue = appearance[..., :3].unbind(-1)
    light = (red + green + blue) / 3 + 2 * _BLACK
    return torch.stack([(red - blue) / light, (green - (red + blue) / 2) / light], dim=-1)


def limits_of(good: Tensor) -> Tensor:
    """[2, M]: the least and the greatest measures. An empty frame that was taught as good among others sets none."""
    usual = good.median(0).values.expand(2, -1)
    return torch.stack(good[faults(good, usual)[:, FAULTS.index("empty")] < _BLANK].aminmax(dim=0))


def faults(measured: Tensor, limits: Tensor) -> Tensor:
    """A defect score [N, FAULTS] for each kind."""
    under, over = limits[0] - measured, measured - limits[1]
    # A tint moves the mean. Where good parts have many colours, it shows in what is least warm or green.
    beyond = torch.maximum(under, over)
    warmth, greenness = (
        beyond[:, low + 1].maximum(over[:, low]).maximum(under[:, low].minimum(under[:, low + 2])) for low in (3, 6)
    )
    tint = torch.maximum(warmth / _WARMTH, greenness / _GREENNESS)
    shares = [under[:, 0] / _LIGHT, over[:, 0] / _LIGHT, under[:, 1] / _CONTRAST, under[:, 2] / _SHARPNESS, tint]
    return _AT_THE_LIMIT + _SLOPE * (torch.stack(shares, dim=1) - 1)


def stained(measured: Tensor, limits: Tensor) -> Tensor:
    """A defect score [N] for a colour that no good part has. It may cover only some of the frame, so it is no fault."""
    return _stain([(measured[:, low], measured[:, low + 2]) for low in (3, 6)], limits)


def stained_patches(appearance: Tensor, limits: Tensor) -> Tensor:
    """The same for each patch, [N, P]."""
    return _stain([(hue, hue) for hue in hues(appearance).unbind(-1)], limits)


def _stain(ranges: list[tuple[Tensor, Tensor]], limits: Tensor) -> Tensor:
    warmth, greenness = (
        torch.maximum(limits[0, low] - least, most - limits[1, low + 2])
        for (least, most), low in zip(ranges, (3, 6), strict=True)
    )
    return _AT_THE_LIMIT + _SLOPE * (torch.maximum(warmth / _WARMTH, greenness / _GREENNESS) - 1)


def is_faulty(scores: Tensor) -> Tensor:
    return scores > _AT_THE_LIMIT / 2


def named(scores: list[float], threshold: float) -> str | None:
    """The fault that explains the others: a dark frame lacks contrast too, and an empty one sharpness."""
    found = [name for name, score in zip(FAULTS, scores, strict=True) if score > threshold]
    is_bright = scores[FAULTS.index("washed out")] > _AT_THE_LIMIT - 1.1 * _SLOPE  # as the brightest good frame
    is_faint = threshold < scores[FAULTS.index("empty")] < _BLANK
    return "washed out" if is_faint and is_bright else next(iter(found), None)
