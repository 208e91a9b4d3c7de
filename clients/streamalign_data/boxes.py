"""Labeled boxes, cut out of their images."""

import io
import math
from typing import NamedTuple

_ORIENTATION = 0x0112
_UPRIGHT = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270"} | {
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


class Box(NamedTuple):
    """From the top left corner of a frame of `across` by `down`, which is the image's own size if they are 0."""

    x: float
    y: float
    width: float
    height: float
    across: float = 0
    down: float = 0

    def __str__(self) -> str:
        return f"{self.x:g},{self.y:g},{self.width:g},{self.height:g}"

    def cut(self, content: bytes) -> bytes:
        """A lossless file of the part of the box that lies in the image."""
        from PIL import Image

        image: Image.Image = Image.open(io.BytesIO(content))
        image.load()
        turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION, 1))
        # Labeling tools show a photo upright. One that did not gives itself away by the size that it states.
        drawn_as_stored = image.width != image.height and image.size == (self.across, self.down)
        if turn and not (drawn_as_stored and turn in ("TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")):
            image, turn = image.transpose(Image.Transpose[turn]), None
        left, right = _span(self.x, self.width, self.across, image.width)
        top, bottom = _span(self.y, self.height, self.down, image.height)
        if left >= right or top >= bottom:
            raise ValueError(f"the box holds no pixel of the image, which is {image.width}×{image.height}")
        image = image.crop((left, top, right, bottom))
        if turn:
            image = image.transpose(Image.Transpose[turn])
        image.save(file := io.BytesIO(), "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=1)
        return file.getvalue()


def _span(start: float, length: float, frame: float, pixels: int) -> tuple[int, int]:
    scale = pixels / frame if frame else 1
    first, last = (math.floor(edge * scale + 0.5) for edge in (start, start + length))
    return max(first, 0), min(last, pixels)
