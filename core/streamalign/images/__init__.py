"""The one image decoder: prep, learning and prediction all see a file as a viewer shows it."""

import contextlib
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from streamalign.errors import InputError
from streamalign.images import depth, formats, pillow
from streamalign.images.frame import Frame, Opened, Pixels, Region, Samples, WhiteLevel
from streamalign.images.render import render

__all__ = [
    "FORMATS",
    "MAX_PIXELS",
    "Decoded",
    "ImageSource",
    "Opened",
    "Pixels",
    "Region",
    "WhiteLevel",
    "decode",
    "open_image",
    "read_image",
    "to_png",
]

ImageSource = bytes | str | os.PathLike[str] | Image.Image | NDArray[np.generic]

MAX_PIXELS = 80_000_000
FORMATS = formats.NAMES


@dataclass(frozen=True)
class Decoded:
    pixels: Pixels
    warning: str | None = None  # like the errors, it follows the image's name


def decode(
    source: ImageSource,
    size: int,
    max_pixels: int = MAX_PIXELS,
    *,
    region: Region | None = None,
    white_level: WhiteLevel = None,
) -> Pixels:
    """The image or its `region`, upright, in sRGB over white, resized to [size, size, 3]."""
    return read_image(source, size, max_pixels, region=region, white_level=white_level).pixels


def read_image(
    source: ImageSource | Opened,
    size: int,
    max_pixels: int = MAX_PIXELS,
    *,
    region: Region | None = None,
    white_level: WhiteLevel = None,
) -> Decoded:
    """`decode`, with a warning if a deep image seems to be on another scale than the one it was given."""
    with _blame_the_file("cannot be read"):
        frame = _load(source, size, max_pixels, region)
        if isinstance(frame.content, Samples):
            image, warning = depth.eight_bit(frame.content, white_level), depth.doubt(frame.content, white_level)
        else:
            image, warning = frame.content, None
        return Decoded(render(image, frame.orientation, frame.profile, size, region), warning)


def open_image(file: IO[bytes], max_pixels: int, size: int | None = None, region: Region | None = None) -> Opened:
    """Read the header alone, and refuse what is no image or too large. A JPEG counts as reduced for `size`."""
    too_large = InputError(f"has more than the limit of {max_pixels:,} pixels; scale it down", "too_many_pixels")
    pillow.allow(max_pixels)
    with _blame_the_file("has a damaged header"):
        try:
            opened = formats.open_file(file, size, region)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise too_large from error
    if opened.pixels > max_pixels:
        raise too_large
    return opened


def to_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _load(source: ImageSource | Opened, size: int, max_pixels: int, region: Region | None) -> Frame:
    if isinstance(source, Opened):
        return source.load()
    if isinstance(source, np.ndarray):
        is_deep = source.dtype.itemsize > 1
        return Frame(Samples(source) if is_deep else Image.fromarray(source))
    if isinstance(source, Image.Image):
        return pillow.load(source)
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        return open_image(file, max_pixels, size, region).load()


@contextlib.contextmanager
def _blame_the_file(problem: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # decoders raise many types on damaged files
        raise InputError(f"{problem} ({error}); send a complete image file", "broken_image") from error
