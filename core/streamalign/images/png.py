"""PNG. Only the chunks that bear on the pixels reach a decoder, so that no other can get a photo refused."""

import contextlib
import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import imagecodecs
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngStream

from streamalign.images import pillow
from streamalign.images.frame import Frame, Opened, Samples, several_frames

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTATION_KEYWORDS = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")
_LARGEST_PROFILE = 32 << 20
_BIT_DEPTH_AT = 24


def open_png(file: IO[bytes]) -> Opened:
    bare, metadata = io.BytesIO(), {}
    bare.write(file.read(len(SIGNATURE)))
    for kind, chunk in _chunks(file):
        if kind in _PIXEL_CHUNKS:
            bare.write(chunk)
        elif kind == b"fdAT":
            raise several_frames()
        elif kind in (b"iCCP", b"eXIf"):
            metadata[kind] = kind, chunk[8:-4]
        elif kind in _TEXT_CHUNKS and (keyword := chunk[8:88].partition(b"\0")[0]) in _ORIENTATION_KEYWORDS:
            metadata[keyword] = kind, chunk[8:-4]
    bare.seek(0)
    image = PngImageFile(bare)

    def load() -> Frame:
        profile = _profile(metadata.pop(b"iCCP")[1]) if b"iCCP" in metadata else None
        data = bare.getvalue()
        # Pillow would keep only the high byte of these.
        is_deep_colour = data[_BIT_DEPTH_AT] == 16 and image.mode != "I;16"
        content = Samples(imagecodecs.png_decode(data)) if is_deep_colour else pillow.load(image).content
        return Frame(content, _orientation(list(metadata.values())), profile)

    return Opened(image.width, image.height, load)


def _chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type, and all of its bytes: length, type, body and checksum."""
    end = file.seek(0, io.SEEK_END)
    file.seek(len(SIGNATURE))
    kind = b""
    while kind != b"IEND" and len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        yield kind, head + file.read(min(length + 4, end))


def _profile(body: bytes) -> bytes | None:
    with contextlib.suppress(zlib.error):
        return zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _LARGEST_PROFILE)
    return None


def _orientation(chunks: list[tuple[bytes, bytes]]) -> int:
    carrier = Image.Image()
    for kind, body in chunks:
        stream = PngStream(io.BytesIO(body))
        with contextlib.suppress(ValueError, SyntaxError):  # too long, or damaged
            stream.call(kind, 0, len(body))
        carrier.info |= stream.im_info
    return pillow.orientation(carrier)
