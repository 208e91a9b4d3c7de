"""Scales deep samples to 8 bits. White is what the file declares, else `white_level`, else the top of the type."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from streamalign.images.frame import Samples, WhiteLevel

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_STRIP_VALUES = 1 << 20
_PROBE_SIDE = 64
_NEARLY_BLACK = 1 / 16  # 12 bits in a file of 16 end here
_SENSOR_WHITES = (2**12 - 1, 2**14 - 1, 2**16 - 1)


def eight_bit(samples: Samples, white_level: WhiteLevel) -> Image.Image:
    values, mode = _channels(samples)
    by_peak = white_level == "peak" and _is_open_ended(samples)
    white = _white_by_peak(values) if by_peak else _white(samples, white_level)
    colours = len(mode.rstrip("Aa"))
    whites = np.array([white] * colours + [samples.top or _type_top(values)] * (len(mode) - colours))
    limits, scales = whites.astype(np.float32), (255 / whites).astype(np.float32)
    result = np.empty(values.shape, np.uint8)
    rows = max(1, _STRIP_VALUES // values[0].size)
    for top in range(0, len(values), rows):
        strip = values[top : top + rows]
        if by_peak and _kept_its_high_byte(values, white):
            result[top : top + rows] = strip >> 8
        else:
            result[top : top + rows] = np.rint(_finite(strip).clip(0, limits) * scales)
    if samples.zero_is_white and not by_peak:
        result[..., :colours] = 255 - result[..., :colours]
    if samples.transparent is not None:
        result[values == samples.transparent] = 255
    return Image.frombuffer(mode, (values.shape[1], len(values)), result, "raw", mode, 0, 1)


def doubt(samples: Samples, white_level: WhiteLevel) -> str | None:
    """Why `white_level` may be needed or wrong, judged on a grid of pixels."""
    if white_level == "peak" or _declared(samples):
        return None
    values, mode = _channels(samples)
    down, across = (math.ceil(side / _PROBE_SIDE) for side in values.shape[:2])
    white = _white(samples, white_level)
    upper_quarter, brightest = np.quantile(_finite(values[::down, ::across, : len(mode.rstrip("Aa"))]), (0.75, 0.99))
    if brightest > _NEARLY_BLACK * white and upper_quarter < 2 * white:
        return None
    shade = "white" if (upper_quarter > white) != samples.zero_is_white else "black"
    return (
        f"came out nearly {shade}: its values reach about {brightest:.6g} on a scale of 0 to {white:.10g}; "
        "set the model's `white_level` to the top of the camera's range, such as 4095 for 12 bits"
    )


def _channels(samples: Samples) -> tuple[NDArray[Any], str]:
    values = samples.values[..., None] if samples.values.ndim == 2 else samples.values
    if values.ndim != 3 or values.dtype.kind not in "biuf" or not (samples.mode or values.shape[2] in _MODES):
        raise ValueError(f"{values.dtype} values of shape {samples.values.shape} are no picture")
    return values, samples.mode or _MODES[values.shape[2]]


def _white(samples: Samples, white_level: WhiteLevel) -> float:
    stored = None if white_level == "peak" else white_level
    return _declared(samples) or stored or _type_top(samples.values)


def _declared(samples: Samples) -> float | None:
    """To name the type's own top declares nothing: writers do that whatever the sensor."""
    if samples.values.itemsize > 1 and samples.tagged_white not in (None, _type_top(samples.values)):
        return samples.tagged_white
    return None if _is_open_ended(samples) else samples.top or _type_top(samples.values)


def _is_open_ended(samples: Samples) -> bool:
    """Whether the format is one of which a camera may fill any part."""
    return samples.values.itemsize > 1 and samples.top in (None, _type_top(samples.values))


def _type_top(values: NDArray[Any]) -> float:
    return float(np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else 1.0


def _finite(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)


def _white_by_peak(values: NDArray[Any]) -> float:
    """The rule of models stored in format 1: the first usual range that holds the frame's peak."""
    peak = float(values.max(where=np.isfinite(values), initial=0))
    whites = (1, 255, *_SENSOR_WHITES) if values.dtype.kind == "f" else _SENSOR_WHITES
    return next((white for white in whites if peak <= white), peak)


def _kept_its_high_byte(values: NDArray[Any], white: float) -> bool:
    """That rule did not scale 16-bit colour that was bright or had a fourth channel."""
    channels = values.shape[2]
    return values.dtype == np.uint16 and channels > 1 and (channels != 3 or white == _SENSOR_WHITES[-1])
