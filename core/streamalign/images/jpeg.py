"""JPEG, which decodes at 1/2, 1/4 or 1/8 scale for a fraction of the work."""

import contextlib
import dataclasses
import math
import os
import re
from typing import IO

from PIL.JpegImagePlugin import JpegImageFile

from streamalign.images import pillow
from streamalign.images.frame import Opened, several_frames
from streamalign.images.framing import Framing
from streamalign.images.render import is_sideways

SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN = b"\xff\xda"
_MOST_PIXELS_A_BYTE = 256  # a block of 64 pixels takes at least two bits
_AUXILIARY = re.compile(rb"hdrgm|21496|gainmap|auxiliary|depth", re.IGNORECASE)  # in the metadata of a phone's maps


class _Jpeg(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Pillow refuses the whole file over a mistyped resolution."""


def open_jpeg(file: IO[bytes], framing: Framing | None) -> Opened:
    image = _Jpeg(file)  # `Image.open` would judge the declared size
    width, height = image.size
    streams = _has_one_scan(image, file) and width * height <= _MOST_PIXELS_A_BYTE * file.seek(0, os.SEEK_END)
    if _has_another_frame(image, file):
        raise several_frames()
    extent = (1.0, 1.0)
    if framing and not framing.exact:
        left, top, right, bottom = framing.region or (0, 0, 1, 1)
        across, down = (math.ceil(5 * framing.size // 4 / share) for share in (right - left, bottom - top))
        if draft := image.draft(None, (down, across) if is_sideways(pillow.orientation(image)) else (across, down)):
            extent = (draft[1][2] / image.width, draft[1][3] / image.height)
    held = image.size if streams else (width, height)
    return Opened(*held, lambda: dataclasses.replace(pillow.load(image), extent=extent))


def _has_one_scan(image: JpegImageFile, file: IO[bytes]) -> bool:
    """With more, the decoder keeps every coefficient whatever the scale. The file stands after the first's header."""
    file.seek(-(8 + 2 * image.layers), os.SEEK_CUR)  # the length of a header that lists all the components
    return file.read(2) == _START_OF_SCAN and "progressive" not in image.info


def _has_another_frame(image: JpegImageFile, file: IO[bytes]) -> bool:
    """Cameras append previews, and maps of depth or brightness. Another frame is a picture like the first."""
    with contextlib.suppress(Exception):  # editors leave an index that points nowhere
        for entry in (image._getmp() or {}).get(0xB002, [])[1:]:
            file.seek(image.info["mpoffset"] + entry["DataOffset"])
            other = _Jpeg(file)
            is_preview = "Thumbnail" in entry["Attribute"]["MPType"]
            is_map = any(_AUXILIARY.search(segment) for _, segment in other.applist)
            if (other.size, other.mode) == (image.size, image.mode) and not (is_preview or is_map):
                return True
    return False
