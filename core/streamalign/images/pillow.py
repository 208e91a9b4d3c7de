"""Frames from Pillow's images."""

import contextlib
import functools

import numpy as np
from PIL import ExifTags, Image

from streamalign.images.frame import Frame, Opened, Samples


def opened(image: Image.Image) -> Opened:
    return Opened(image.width, image.height, functools.partial(load, image))


def load(image: Image.Image) -> Frame:
    image.load()  # first, since Pillow turns a TIFF upright as it loads
    content: Image.Image | Samples = image
    if image.mode.startswith(("I", "F")):
        is_widened = image.format == "PPM" and image.mode == "I"  # Pillow holds a PGM's 16 bits in 32
        values = np.asarray(image, np.uint16 if is_widened else None)
        content = Samples(values, transparent=image.info.get("transparency"))
    return Frame(content, orientation(image), image.info.get("icc_profile"))


def orientation(image: Image.Image) -> int:
    """Reads that one tag, so that a fault in another does no harm. Viewers ignore an EXIF block they cannot read."""
    with contextlib.suppress(Exception):
        return int(image.getexif()[ExifTags.Base.Orientation])
    return 1


def allow(max_pixels: int) -> None:
    """Pillow has a limit of its own, for the whole process, which must not undercut a higher one that is asked for."""
    if Image.MAX_IMAGE_PIXELS is not None and max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels
