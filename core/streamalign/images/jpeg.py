"""JPEG, which decodes at 1/2, 1/4 or 1/8 scale for a fraction of the work."""

import dataclasses
import math
import os
from typing import IO

from PIL.JpegImagePlugin import JpegImageFile

from streamalign.images import pillow
from streamalign.images.frame import Opened
from streamalign.images.framing import Framing
from streamalign.images.render import is_sideways

SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN = b"\xff\xda"
_MOST_PIXELS_A_BYTE = 256  # a block of 64 pixels takes at least two bits
# A reduced decoding filters in its own way, and shifts the far edges. A model that looks at detail would see that.
_LEAST_DETAILED_SIDE = 4096


class _Jpeg(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Pillow refuses the whole file over a mistyped resolution."""


def open_jpeg(file: IO[bytes], framing: Framing | None) -> Opened:
    image = _Jpeg(file)  # `Image.open` would judge the declared size
    width, height = image.size
    streams = _has_one_scan(image, file) and width * height <= _MOST_PIXELS_A_BYTE * file.seek(0, os.SEEK_END)
    if framing:
        left, top, right, bottom = framing.region or (0, 0, 1, 1)
        least = _LEAST_DETAILED_SIDE if framing.step else 0
        across, down = (max(least, math.ceil(5 * framing.size // 4 / share)) for share in (right - left, bottom - top))
        image.draft(None, (down, across) if is_sideways(pillow.orientation(image)) else (across, down))
    reduced = pillow.opened(image)
    return reduced if streams else dataclasses.replace(reduced, width=width, height=height)


def _has_one_scan(image: JpegImageFile, file: IO[bytes]) -> bool:
    """With more, the decoder keeps every coefficient whatever the scale. The file stands after the first's header."""
    file.seek(-(8 + 2 * image.layers), os.SEEK_CUR)  # the length of a header that lists all the components
    return file.read(2) == _START_OF_SCAN and "progressive" not in image.info
