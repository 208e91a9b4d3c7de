"""What the readers of the file formats hand on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from streamalign.errors import InputError

Pixels = NDArray[np.uint8]
Region = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the upright image
WhiteLevel = float | Literal["peak"] | None

_THINNEST = 8


@dataclass(frozen=True)
class Samples:
    """Values [H, W] or [H, W, channels] that have yet to be scaled to 8 bits."""

    values: NDArray[Any]
    mode: str | None = None  # Pillow's name for the channels, where their number does not tell
    top: float | None = None  # the highest value that the format can hold, where that is not the type's
    tagged_white: float | None = None
    zero_is_white: bool = False
    transparent: float | None = None


@dataclass(frozen=True)
class Frame:
    content: Image.Image | Samples
    orientation: int = 1  # as in EXIF
    profile: bytes | None = None
    extent: tuple[float, float] = (1, 1)  # the picture's share of the stored sides: a reduced JPEG ends in a part pixel


@dataclass(frozen=True)
class Opened:
    """A file of which only the header has been read."""

    width: int  # these two are what decoding holds in memory
    height: int
    load: Callable[[], Frame]

    @property
    def pixels(self) -> int:
        """A sliver counts for more, since each row and column has a cost of its own."""
        return max(self.width * self.height, _THINNEST * max(self.width, self.height))


def several_frames() -> InputError:
    """An answer for the first would hide the others."""
    return InputError("holds several frames, which is ambiguous; save each as a file of its own", "several_frames")
