"""Whole frames gone wrong, and the changes of light that a line sees every day."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Values = NDArray[np.float64]


def _blurred(values: Values) -> Values:
    image = Image.fromarray(values.astype(np.uint8))
    return np.asarray(image.filter(ImageFilter.GaussianBlur((image.width * image.height) ** 0.5 / 100)), dtype=float)


FAULTS: dict[str, Callable[[Values], Values]] = {
    "empty": lambda values: 0 * values + np.median(values, axis=(0, 1)),
    "dark": lambda values: 0.12 * values,
    "washed out": lambda values: 215 + 0.16 * values,
    "blurred": _blurred,
    "tinted": lambda values: values * (1, 0.85, 0.65),
}
LIGHTS: dict[str, Callable[[Values], Values]] = {
    "dimmer": lambda values: 0.75 * values,
    "brighter": lambda values: 1.2 * values,
    "warmer": lambda values: values * (1.03, 1, 0.96),
    "from one side": lambda values: values * np.linspace(0.8, 1.05, values.shape[1])[:, None],
}


def changed(image: Image.Image, how: str) -> Image.Image:
    """With a little of a sensor's noise on top, which no fault takes away."""
    values = (FAULTS | LIGHTS)[how](np.asarray(image.convert("RGB"), dtype=float))
    noise = np.random.default_rng(0).normal(0, 1, (*values.shape[:2], 1))
    return Image.fromarray((values + noise).clip(0, 255).round().astype(np.uint8))
