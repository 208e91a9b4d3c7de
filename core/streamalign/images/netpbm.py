"""PBM, PGM and PPM. Pillow reads the header, but would cut deep colour to 8 bits, one sample at a time."""

import re
from typing import IO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from streamalign.images import pillow
from streamalign.images.frame import Frame, Opened, Samples, several_frames

SIGNATURE = re.compile(rb"P[1-6]\s+[#\d]")


def open_netpbm(file: IO[bytes]) -> Opened:
    image = PpmImageFile(file)
    decoder, _, offset, arguments = image.tile[0]
    if decoder != "ppm_plain" and _has_another_frame(image, file):
        raise several_frames()
    if not isinstance(arguments, tuple):  # 1 or 8 bits, or 16 of grey
        if image.mode != "I":
            return pillow.opened(image)
        arguments = (arguments, 2**16 - 1)
    top, shape = int(arguments[1]), (image.height, image.width, len(image.getbands()))

    def load() -> Frame:
        file.seek(offset)
        if decoder == "ppm_plain":
            values = np.fromstring(re.sub(rb"#[^\r\n]*", b"", file.read()), np.uint16, sep=" ")
        else:
            values = np.frombuffer(file.read(2 * int(np.prod(shape))), ">u2" if top > 255 else "u1", np.prod(shape))
        return Frame(Samples(values[: np.prod(shape)].reshape(shape), top=top))

    return Opened(image.width, image.height, load)


def _has_another_frame(image: PpmImageFile, file: IO[bytes]) -> bool:
    """The next header follows the last sample."""
    _, _, offset, arguments = image.tile[0]
    is_deep = image.mode == "I" or (isinstance(arguments, tuple) and arguments[1] > 255)
    row = -(-image.width // 8) if image.mode == "1" else image.width * len(image.getbands()) * (1 + is_deep)
    file.seek(offset + row * image.height)
    return bool(SIGNATURE.match(file.read(16).lstrip()))
