"""The one image decoder: prep, learning and prediction all see a file as a viewer shows it."""

import contextlib
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from streamalign.errors import InputError
from streamalign.images import depth, formats, pillow
from streamalign.images.frame import Frame, Opened, Pixels, Region, Samples, WhiteLevel
from streamalign.images.framing import Framing
from streamalign.images.render import Shape, render

__all__ = [
    "FORMATS",
    "MAX_PIXELS",
    "Decoded",
    "Framing",
    "ImageSource",
    "Opened",
    "Pixels",
    "Region",
    "WhiteLevel",
    "decode",
    "open_image",
    "picture",
    "read_image",
    "to_png",
]

ImageSource = bytes | str | os.PathLike[str] | Image.Image | NDArray[np.generic]

MAX_PIXELS = 80_000_000
FORMATS = formats.NAMES
_FULL_SIZE = 6000  # a JPEG is reduced only while it keeps more than this on each side


@dataclass(frozen=True)
class Decoded:
    pixels: Pixels
    warning: str | None = None  # like the errors, it follows the image's name
    unscaled: bool = False  # the warning is about a deep image whose scale nobody gave

    def learnable(self) -> Pixels:
        """The pixels, unless they would teach a model nothing but black or white."""
        if self.unscaled:
            raise InputError(str(self.warning), "white_level_needed")
        return self.pixels


def decode(
    source: ImageSource,
    size: int,
    max_pixels: int = MAX_PIXELS,
    *,
    region: Region | None = None,
    white_level: WhiteLevel = None,
) -> Pixels:
    """The image or its `region`, upright, in sRGB over white, resized to [size, size, 3]."""
    return read_image(source, Framing(size, region, white_level), max_pixels).pixels


def read_image(
    source: ImageSource | Opened, framing: Framing, max_pixels: int = MAX_PIXELS, crop: Region | None = None
) -> Decoded:
    """The pixels that a model sees. `crop` takes the place of its region; an opened file was opened with the same."""
    return _read(source, framing, max_pixels, crop, framing.shape)


def picture(
    source: ImageSource,
    max_pixels: int = MAX_PIXELS,
    white_level: WhiteLevel = None,
    crop: Region | None = None,
    longest: int | None = None,
) -> Image.Image:
    """For people to look at: upright, in sRGB and with no metadata, at its own resolution or shrunk to `longest`."""

    def shape(height: int, width: int) -> tuple[int, int]:
        scale = min(1, longest / max(height, width)) if longest else 1
        return max(1, round(scale * height)), max(1, round(scale * width))

    framing = Framing(longest or _FULL_SIZE, white_level=white_level)
    return Image.fromarray(_read(source, framing, max_pixels, crop, shape).pixels)


def open_image(file: IO[bytes], max_pixels: int, framing: Framing | None = None, crop: Region | None = None) -> Opened:
    """Read the header alone, and refuse what is no image or too large. A JPEG counts as reduced for `framing`."""
    too_large = InputError(f"has more than the limit of {max_pixels:,} pixels; scale it down", "too_many_pixels")
    pillow.allow(max_pixels)
    with _blame_the_file("has a damaged header"):
        try:
            opened = formats.open_file(file, framing and _cropped(framing, crop))
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise too_large from error
    if opened.pixels > max_pixels:
        raise too_large
    return opened


def to_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _read(
    source: ImageSource | Opened, framing: Framing, max_pixels: int, crop: Region | None, shape: Shape
) -> Decoded:
    framing = _cropped(framing, crop)
    with _blame_the_file("cannot be read"):
        frame, white_level = _load(source, framing, max_pixels), framing.white_level
        if isinstance(frame.content, Samples):
            image, warning = depth.eight_bit(frame.content, white_level), depth.doubt(frame.content, white_level)
        else:
            image, warning = frame.content, None
        pixels = render(image, frame, framing.region, shape)
    return Decoded(pixels, warning, unscaled=bool(warning) and white_level is None)


def _cropped(framing: Framing, crop: Region | None) -> Framing:
    if crop is None:
        return framing
    if len(crop) != 4 or not (0 <= crop[0] < crop[2] <= 1 and 0 <= crop[1] < crop[3] <= 1):
        advice = "give left, top, right and bottom, as shares from 0 to 1"
        raise InputError(f"has the crop {list(crop)}, which is no box inside it; {advice}", "invalid_crop")
    return replace(framing, region=crop)


def _load(source: ImageSource | Opened, framing: Framing, max_pixels: int) -> Frame:
    if isinstance(source, Opened):
        return source.load()
    if isinstance(source, np.ndarray):
        values = source[..., 0] if source.shape[2:] == (1,) else source
        return Frame(Samples(values) if values.dtype.itemsize > 1 else Image.fromarray(values))
    if isinstance(source, Image.Image):
        return pillow.load(source)
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        return open_image(file, max_pixels, framing).load()


@contextlib.contextmanager
def _blame_the_file(problem: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # decoders raise many types on damaged files
        raise InputError(f"{problem} ({error}); send a complete image file", "broken_image") from error
