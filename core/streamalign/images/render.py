"""An 8-bit image to the encoder's pixels: turned upright, cut, laid over white, resized and converted to sRGB."""

import contextlib
import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageCms
from PIL.Image import Transpose

from streamalign.images.frame import Frame, Pixels, Region

Shape = Callable[[int, int], tuple[int, int]]  # from the height and width of the cut image to those of the result

_UPRIGHT = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_RESIZABLE = ("RGB", "L", "CMYK")
_STRIP_PIXELS = 1 << 20
_SRGB = ImageCms.createProfile("sRGB")


def render(image: Image.Image, frame: Frame, region: Region | None, shape: Shape) -> Pixels:
    """`image` is the frame's content in 8 bits."""
    if frame.orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[frame.orientation])
    if frame.extent != (1, 1):
        box = _box(image, frame, region or (0, 0, 1, 1))
        height, width = shape(round(box[3] - box[1]) or 1, round(box[2] - box[0]) or 1)
        image = image.resize((width, height), Image.Resampling.BICUBIC, box)
    else:
        image = _cut(image, region) if region else image
        height, width = shape(image.height, image.width)
        if image.has_transparency_data or image.mode not in _RESIZABLE:
            image = _narrow_rgb(image, min(width, image.width))
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    if profile := frame.profile:
        # Viewers ignore a profile that is damaged or does not fit the image.
        with contextlib.suppress(ImageCms.PyCMSError, TypeError):
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB") or image
    return np.array(image.convert("RGB"))


def is_sideways(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def _box(upright: Image.Image, frame: Frame, region: Region) -> tuple[float, float, float, float]:
    """The region in pixels, where the picture ends inside the stored last row and column."""
    across, down = frame.extent[::-1] if is_sideways(frame.orientation) else frame.extent
    left, top = (1 - across) * (frame.orientation in (2, 3, 6, 7)), (1 - down) * (frame.orientation in (3, 4, 7, 8))
    x0, x1 = (upright.width * min(left + across * each, 1) for each in region[::2])
    y0, y1 = (upright.height * min(top + down * each, 1) for each in region[1::2])
    return x0, y0, x1, y1


def _cut(image: Image.Image, region: Region) -> Image.Image:
    left, top, right, bottom = (round(share * side) for share, side in zip(region, 2 * image.size, strict=True))
    left, top = min(left, image.width - 1), min(top, image.height - 1)
    return image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def _narrow_rgb(image: Image.Image, width: int) -> Image.Image:
    """Over white, in strips that are narrowed at once, so that no second copy of a large image is ever held."""
    narrow, rows = Image.new("RGB", (width, image.height)), max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        if strip.has_transparency_data:
            coloured = strip.convert("LA") if strip.mode == "La" else strip
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), coloured.convert("RGBA"))
        narrow.paste(strip.convert("RGB").resize((width, strip.height), Image.Resampling.BICUBIC), (0, top))
    return narrow
