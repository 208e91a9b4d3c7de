"""TIFF. tifffile reads what cameras and instruments write, and Pillow the palettes, faxes and photos of 8 bits."""

import functools
import itertools
from typing import IO, Any

import numpy as np
import tifffile
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from streamalign.errors import InputError
from streamalign.images import pillow
from streamalign.images.frame import Frame, Opened, Samples, several_frames

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MODES = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}
_ALPHAS = {EXTRASAMPLE.UNASSALPHA: "A", EXTRASAMPLE.ASSOCALPHA: "a"}

# These unpack to a size that the header gives. An embedded JPEG, say, could claim any size.
_BOUNDED = {COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")}
_MOST_PAGES = 64  # a pyramid has far fewer


def open_tiff(file: IO[bytes]) -> Opened:
    page = _only_frame([*itertools.islice(tifffile.TiffFile(file, name="image").pages, _MOST_PAGES)])
    width, height = max(page.imagewidth, page.tilewidth), max(page.imagelength, page.tilelength)
    if _suits_pillow(page):
        file.seek(0)
        image = TiffImageFile(file)
        image.seek(page.index)
        return Opened(width, height, functools.partial(pillow.load, image)) if page.is_tiled else pillow.opened(image)
    colours = len(_MODES[page.photometric])
    if not colours <= page.samplesperpixel <= colours + 1 or max(page.imagedepth, page.tiledepth) > 1:
        bands = page.samplesperpixel * page.imagedepth
        raise InputError(f"is a TIFF of {bands} bands or layers; save the grey or RGB view", "unsupported_format")
    return Opened(width, height, functools.partial(_load, page))


def _only_frame(pages: list[Any]) -> Any:
    """Not all writers flag a thumbnail or a pyramid's levels, which have the frame's shape at half its size or less."""
    frames = [each for each in pages if not (each.is_reduced or each.is_mask)] or pages[:1]
    largest = max(frames, key=lambda each: each.imagewidth * each.imagelength)

    def is_smaller_copy(page: Any) -> bool:
        across, down = page.imagewidth / largest.imagewidth, page.imagelength / largest.imagelength
        return bool(max(across, down) <= 0.25 or (across < 0.55 and abs(across - down) < 0.03))

    if len(pages) == _MOST_PAGES or not all(each is largest or is_smaller_copy(each) for each in frames):
        raise several_frames()
    return largest


def _suits_pillow(page: Any) -> bool:
    is_planar = page.planarconfig == PLANARCONFIG.SEPARATE and page.samplesperpixel > 1
    is_ordinary = page.bitspersample in (1, 2, 4, 8) and page.sampleformat == SAMPLEFORMAT.UINT and not is_planar
    return is_ordinary or page.photometric not in _MODES or page.compression not in _BOUNDED


def _load(page: Any) -> Frame:
    if not all(page.databytecounts) or len(page.dataoffsets) < np.prod(page.chunked):
        raise ValueError("a part of the image is missing")  # tifffile would fill it with black
    if sum(page.databytecounts) > page.parent.filehandle.size + 2 * page.nbytes:
        raise ValueError("its parts claim more bytes than it has")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, H, W, interleaved samples]
    values = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    mode = _MODES[page.photometric]
    if mode != "CMYK" and values.shape[2] > len(mode):
        mode += _ALPHAS.get(page.extrasamples[0], "") if page.extrasamples else "A"
    is_packed = values.dtype.kind in "ub" and page.bitspersample < 8 * values.itemsize
    samples = Samples(
        values[..., : len(mode)],
        mode,
        top=2**page.bitspersample - 1 if is_packed else None,
        tagged_white=_number(page, "MaxSampleValue" if values.dtype.kind == "u" else "SMaxSampleValue"),
        zero_is_white=page.photometric == PHOTOMETRIC.MINISWHITE,
    )
    return Frame(samples, int(_number(page, "Orientation") or 1), page.iccprofile)


def _number(page: Any, tag: str) -> float | None:
    """The largest of a tag's values, unless it is mistyped or not positive."""
    values = np.ravel(page.tags.valueof(tag, default=0))
    is_usable = values.dtype.kind in "iuf" and len(values) and 0 < values.max() < np.inf
    return float(values.max()) if is_usable else None
