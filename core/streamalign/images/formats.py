"""Picks the reader for a file by its first bytes."""

import contextlib
from typing import IO

from PIL import Image, UnidentifiedImageError

from streamalign.errors import InputError
from streamalign.images import jpeg, netpbm, pillow, png, tiff
from streamalign.images.frame import Opened, several_frames
from streamalign.images.framing import Framing

_PLAIN = ["WEBP", "AVIF", "BMP", "GIF"]  # Pillow needs no help with these
with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _PLAIN.append("HEIF")

NAMES = ["JPEG", "PNG", *_PLAIN, "TIFF", "PGM", "PPM"]
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")


def open_file(file: IO[bytes], framing: Framing | None) -> Opened:
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    if not start:
        raise InputError("is empty; send the file's content", "empty_image")
    if start.startswith(jpeg.SIGNATURE):
        return jpeg.open_jpeg(file, framing)
    if start.startswith(png.SIGNATURE):
        return png.open_png(file)
    if start.startswith(tiff.SIGNATURES):
        return tiff.open_tiff(file)
    if netpbm.SIGNATURE.match(start):
        return netpbm.open_netpbm(file)
    try:
        image = Image.open(file, formats=_PLAIN)
    except UnidentifiedImageError as error:
        if "HEIF" not in NAMES and start[4:].startswith(_HEIF_BRANDS):
            raise InputError("is HEIC; install the `heic` extra or send JPEG", "unsupported_format") from error
        raise InputError(f"is not an image; send {', '.join(NAMES)}", "unsupported_format") from error
    if getattr(image, "is_animated", False):
        raise several_frames()
    return pillow.opened(image)
