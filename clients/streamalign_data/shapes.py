"""Boxes, polygons and masks as label files state them, and as a server takes them: in shares of the upright image."""

import base64
import functools
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageChops, ImageOps

Crop = tuple[float, float, float, float]  # left, top, right, bottom
Point = tuple[float, float]

_ORIENTATION = 0x0112
_FEW_VALUES = 16


class Box(NamedTuple):
    """From the top left corner of a frame of `across` by `down`, which is the image's own size if they are 0."""

    x: float
    y: float
    width: float
    height: float
    across: float = 0
    down: float = 0
    is_upright: bool = False  # drawn on the photo as a viewer shows it, whatever frame is stated

    def __str__(self) -> str:
        return f"{self.x:g},{self.y:g},{self.width:g},{self.height:g}"

    @classmethod
    def around(cls, points: Sequence[Point], frame: float) -> "Box":
        """For points that run from 0 to `frame` along both sides of the upright image."""
        xs, ys = zip(*points, strict=True)
        return cls(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys), frame, frame, True)

    def shares(self, content: bytes) -> Crop:
        """The part of the box that lies in the image."""
        xs, ys = zip(*self.place([(self.x, self.y), (self.x + self.width, self.y + self.height)], content), strict=True)
        if xs[0] == xs[1] or ys[0] == ys[1]:
            raise ValueError(f"the box {self} holds no pixel of the image")
        return min(xs), min(ys), max(xs), max(ys)

    def place(self, points: Sequence[Point], content: bytes) -> list[Point]:
        """Points of this box's frame, as shares."""
        across, down, turn = self.across, self.down, 0
        if not (across == down != 0):
            stored, orientation = _header(content)
            upright = stored[::-1] if orientation > 4 else stored
            if not (across and down):
                across, down = upright
            elif (across, down) == stored != upright:
                # Labeling tools show a photo upright. One that did not gives itself away by the size that it states.
                across, down, turn = (down, across, 0) if self.is_upright else (across, down, orientation)
        if not (across > 0 and down > 0):
            raise ValueError("its size cannot be read here; state its width and height in the label file")
        shares = [(min(max(x / across, 0.0), 1.0), min(max(y / down, 0.0), 1.0)) for x, y in points]
        if not turn:
            return shares
        return [(1 - y if turn in (6, 7) else y, 1 - x if turn in (7, 8) else x) for x, y in shares]


class Shape(NamedTuple):
    """One outlined thing. A polygon is in the frame of its box."""

    label: str = ""
    box: Box | None = None
    polygon: Sequence[Point] = ()
    mask: str = ""  # the name of a file
    brush: tuple[int, int, Sequence[int]] | None = None  # width, height, and Label Studio's run lengths

    def as_mark(self, content: bytes, read: Callable[[str], bytes]) -> dict[str, Any] | None:
        """One of `/learn`'s marks on the image `content`, or None for a blank mask."""
        label = {"label": self.label} if self.label else {}
        if self.box:
            box = self.box.shares(content)
            return label | ({"polygon": self.box.place(self.polygon, content)} if self.polygon else {"box": box})
        mask = _painted(*self.brush) if self.brush else _foreground(read(self.mask), content)
        if not mask.getbbox():
            return None
        mask.save(file := io.BytesIO(), "PNG")
        return label | {"mask": base64.b64encode(file.getvalue()).decode()}


def _header(content: bytes) -> tuple[tuple[int, int], int]:
    """The stored size and the EXIF orientation. A server reads more kinds of file than Pillow, so it may fail."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            orientation = int(image.getexif().get(_ORIENTATION, 1))
            is_turned = image.format == "TIFF" and orientation > 4  # Pillow gives only a TIFF's size upright
            return (image.height, image.width) if is_turned else image.size, orientation
    except Exception:  # Pillow's decoders raise many types on damaged files
        return (0, 0), 1


def _foreground(content: bytes, photo: bytes) -> Image.Image:
    """Masks come as 0 and 1, as class numbers, in colours on black or white, with soft edges, or as transparency."""
    with Image.open(io.BytesIO(content)) as image:
        if image.mode.startswith(("I", "F")):
            levels = image.convert("I").convert("L")
        elif (alpha := image.convert("RGBA").getchannel("A")).getextrema() == (0, 255):
            levels = alpha
        else:
            levels = _brightness(colours := image.convert("RGB"))
            if not levels.histogram()[0] and (on_white := _brightness(ImageOps.invert(colours))).getbbox():
                levels = on_white if on_white.histogram()[0] else levels
    values = [value for value, count in enumerate(levels.histogram()) if count]
    floor = values[-1] / 2 if len(values) > _FEW_VALUES else 0
    mask = levels.point(lambda value: 255 * (value > floor), "1")
    stored, orientation = _header(photo)
    if orientation > 4 and mask.size == stored != stored[::-1]:  # drawn on the pixels as they are stored
        mask.getexif()[_ORIENTATION] = orientation
        ImageOps.exif_transpose(mask, in_place=True)
    return mask


def _brightness(colours: Image.Image) -> Image.Image:
    return functools.reduce(ImageChops.lighter, colours.split())


def _painted(width: int, height: int, runs: Sequence[int]) -> Image.Image:
    """A stream of bits: a header, then runs of one value or of several. They make RGBA pixels, whose alpha is paint."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in runs))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * width * height:
        raise ValueError(f"its brush strokes do not fit {width}×{height} pixels")
    values = bytearray()
    while len(values) < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        values += bytes([take(value_bits)]) * length if repeats else bytes(take(value_bits) for _ in range(length))
    return Image.frombytes("L", (width, height), values[3:total:4]).point(lambda value: 255 * (value > 127), "1")
