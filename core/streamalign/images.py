"""The one image decoder: prep, learning and prediction all see a file as a viewer shows it."""

import contextlib
import io
import math
import os
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from streamalign.errors import InputError

Pixels = NDArray[np.uint8]
ImageSource = bytes | str | os.PathLike[str] | Image.Image | NDArray[np.generic]
Region = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the upright image
WhiteLevel = float | Literal["peak"] | None

MAX_PIXELS = 80_000_000
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF"]
with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")

_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_SENSOR_BITS = (12, 14, 16)
_SENSOR_WHITES = [2.0**bits - 1 for bits in _SENSOR_BITS]
_OTHER_BYTE: dict[object, str] = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
_SRGB = ImageCms.createProfile("sRGB")


def decode(
    source: ImageSource,
    size: int,
    max_pixels: int = MAX_PIXELS,
    *,
    region: Region | None = None,
    white_level: WhiteLevel = None,
) -> Pixels:
    """The image or its `region`, upright, in sRGB over white, resized to [size, size, 3]."""
    try:
        if isinstance(source, np.ndarray):
            return _render(Image.fromarray(source), size, region, white_level)
        if isinstance(source, Image.Image):
            return _render(source, size, region, white_level)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = open_image(file, max_pixels)
            # JPEG decodes at 1/2, 1/4 or 1/8 scale for a fraction of the work.
            image.draft(None, _least_size(image, size, region))
            return _render(_brighten_deep_colour(image, file, white_level), size, region, white_level)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise InputError(f"cannot be read ({error}); send a complete image file", "broken_image") from error


def open_image(file: IO[bytes], max_pixels: int) -> ImageFile.ImageFile:
    """Read the header alone, and refuse what is no image or too large."""
    too_large = InputError(f"has more than the limit of {max_pixels:,} pixels; scale it down", "too_many_pixels")
    try:
        image = Image.open(file, formats=FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        file.seek(0)
        start = file.read(16)
        if not start:
            raise InputError("is empty; send the file's content", "empty_image") from error
        if "HEIF" not in FORMATS and start[4:].startswith(_HEIF_BRANDS):
            raise InputError("is HEIC; install the `heic` extra or send JPEG", "unsupported_format") from error
        raise InputError(f"is not an image; send {', '.join(FORMATS)}", "unsupported_format") from error
    except Exception as error:
        raise InputError(f"has a damaged header ({error}); send a complete image file", "broken_image") from error
    if image.width * image.height > max_pixels:
        raise too_large
    return image


def _least_size(image: Image.Image, size: int, region: Region | None) -> tuple[int, int]:
    left, top, right, bottom = region or (0, 0, 1, 1)
    width, height = (math.ceil(5 * size // 4 / share) for share in (right - left, bottom - top))
    is_turned = image.format in ("JPEG", "MPO") and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (height, width) if is_turned else (width, height)


def _cut(image: Image.Image, region: Region) -> Image.Image:
    left, top, right, bottom = (round(share * side) for share, side in zip(region, 2 * image.size, strict=True))
    left, top = min(left, image.width - 1), min(top, image.height - 1)
    return image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def _render(image: Image.Image, size: int, region: Region | None, white_level: WhiteLevel) -> Pixels:
    profile = image.info.get("icc_profile")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image, white_level)
    if region:
        image = _cut(image, region)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    image = image.resize((size, size), Image.Resampling.BICUBIC)
    if profile:
        # Viewers ignore a profile that is damaged or does not fit the image.
        with contextlib.suppress(ImageCms.PyCMSError):
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB") or image
    return np.array(image.convert("RGB"))


def _brighten_deep_colour(image: ImageFile.ImageFile, file: IO[bytes], white_level: WhiteLevel) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, which is nearly black for a 12-bit camera. Fetch the low one too."""
    layouts = [tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args for tile in image.tile]
    if not layouts or not all(layout in _OTHER_BYTE for layout in layouts):
        return image
    high = np.asarray(image)
    if high.max() >= 2 ** (_SENSOR_BITS[-2] - 8):
        return image
    low = Image.open(file, formats=FORMATS)
    other = _OTHER_BYTE[layouts[0]]
    low.tile = [
        tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other) for tile in low.tile
    ]
    values = 256 * high.astype(np.float32) + np.asarray(low)
    brightened = Image.fromarray(_scaled(values, _SENSOR_WHITES, white_level))
    brightened.info = image.info
    return brightened


def _scaled(values: NDArray[np.float32], whites: list[float], white_level: WhiteLevel) -> Pixels:
    """White is the sensor's top value, not the image's own, so that a dark frame stays dark."""
    peak = float(values.max())
    white = next((top for top in whites if peak <= top), peak)
    if white_level is not None and white_level != "peak":
        white = white_level
    return np.asarray(np.rint(values.clip(0, white) * (255 / white)), dtype=np.uint8)


def _eight_bit(image: Image.Image, white_level: WhiteLevel) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    grey = _scaled(values, [1.0, 255.0, *_SENSOR_WHITES] if image.mode == "F" else _SENSOR_WHITES, white_level)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def to_png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
