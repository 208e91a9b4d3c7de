"""Deep samples, odd layouts, faulty metadata and very large frames."""

import contextlib
import io
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from streamalign import InputError
from streamalign.images import MAX_PIXELS, Framing, decode, open_image, read_image
from tests.support.tiny import SIZE, encoded

ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE]
COLOUR = np.stack([7 * ROWS, 7 * COLUMNS, 200 - 3 * ROWS], axis=-1).astype(np.uint8)
GREY = (4 * ROWS + 3 * COLUMNS).astype(np.uint8)


def deep(picture, white=65535, dtype=np.uint16):
    values = picture / 255 * white
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


def tif(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **{"photometric": "rgb" if values.ndim == 3 else "minisblack"} | options)
    return file.getvalue()


def pnm(values, top=65535, plain=False):
    header = f"P{2 + (values.ndim == 3) + 3 * (not plain)}\n# a camera\n{SIZE} {SIZE}\n{top}\n".encode()
    body = " ".join(map(str, values.flat)).encode() if plain else values.astype(">u2" if top > 255 else "u1").tobytes()
    return header + body


def with_chunk(data, kind, body, checksum=None):
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    return data[:33] + struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum) + data[33:]


def error(source, expected, **options):
    return np.abs(decode(source, SIZE, **options).astype(int) - np.atleast_3d(expected)).max()


CONTAINERS = {"png": imagecodecs.png_encode, "tiff": tif, "pnm": pnm, "array": lambda values: values}
pictures = pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
containers = pytest.mark.parametrize("write", CONTAINERS.values(), ids=CONTAINERS)


@pictures
@containers
def test_the_scale_is_the_types_range_or_the_white_level_and_never_the_content(write, picture):
    for white in (65535, 16383, 4095):
        assert error(write(deep(picture, white)), picture * (white / 65535)) <= 0.51
        assert error(write(deep(picture, white)), picture, white_level=white) == 0
    hot = deep(picture, 4095)
    hot[0, 0] = 65535
    assert np.array_equal(decode(write(hot), SIZE, white_level=4095)[1:], decode(picture, SIZE)[1:])


@pictures
@containers
@pytest.mark.parametrize("white", [4095, 16383, 65535])
def test_a_model_of_format_1_keeps_scaling_by_the_peak(write, picture, white):
    assert error(write(deep(picture, white)), picture, white_level="peak") == 0


@pytest.mark.parametrize("white", [1, 255, 4095])
def test_it_does_so_for_floats_too(white):
    assert error(tif(deep(GREY, white, np.float32)), GREY, white_level="peak") == 0


@pytest.mark.parametrize("white_level", [None, 4095])
@pytest.mark.parametrize(
    "data",
    [
        tif(deep(GREY, 1023), extratags=[(281, "H", 1, 1023)]),
        tif(deep(GREY, 80, np.float32), extratags=[(341, "f", 1, 80)]),
        pnm(deep(GREY, 1023), 1023),
        pnm(deep(GREY, 1023), 1023, plain=True),
        pnm(deep(GREY, 250), 250),
        pnm(GREY, 255),
        encoded(GREY),
    ],
    ids=["MaxSampleValue", "SMaxSampleValue", "pgm", "plain pgm", "shallow pgm", "8-bit pgm", "8-bit png"],
)
def test_what_the_file_declares_comes_first(data, white_level):
    assert error(data, GREY, white_level=white_level) <= 1


def packed(values, bits):
    rows = np.packbits((values[..., None] >> np.arange(bits)[::-1] & 1).reshape(SIZE, -1).astype(np.uint8), axis=1)
    tags = {256: SIZE, 257: SIZE, 258: bits, 259: 1, 262: 1, 273: 8, 278: SIZE, 279: rows.size}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + rows.size) + rows.tobytes() + struct.pack("<H", 8) + entries + bytes(4)


TIFFS = {
    "planar": (tif(deep(COLOUR).transpose(2, 0, 1), planarconfig="separate"), COLOUR),
    "planar, 8 bits": (tif(COLOUR.transpose(2, 0, 1), planarconfig="separate"), COLOUR),
    "inverted": (tif(deep(255 - GREY), photometric="miniswhite"), GREY),
    "inverted, 8 bits": (tif(255 - GREY, photometric="miniswhite"), GREY),
    **{f"packed, {bits} bits": (packed(deep(GREY, 2**bits - 1), bits), GREY) for bits in (10, 12, 14)},
    "uint32": (tif(deep(COLOUR, 2**32 - 1, np.uint32)), COLOUR),
    "int32": (tif(deep(GREY, 2**31 - 1, np.int32)), GREY),
    "int16": (tif(deep(GREY, 2**15 - 1, np.int16)), GREY),
    **{kind: (tif(deep(COLOUR, 1, kind)), COLOUR) for kind in ("float16", "float32", "float64")},
    "big-endian BigTIFF": (tif(deep(COLOUR), byteorder=">", bigtiff=True), COLOUR),
    "LZW tiles": (tif(deep(COLOUR), compression="lzw", predictor=True, tile=(16, 16)), COLOUR),
    "turned": (tif(np.rot90(deep(COLOUR)), extratags=[(274, "H", 1, 6)]), COLOUR),
    "CMYK": (tif(deep(np.dstack([255 - COLOUR, 0 * GREY])), photometric="separated"), COLOUR),
}


@pytest.mark.parametrize(("data", "expected"), TIFFS.values(), ids=TIFFS)
def test_tiff_layouts(data, expected):
    assert error(data, expected) == 0


@pytest.mark.parametrize("write", [imagecodecs.png_encode, tif])
def test_alpha_keeps_its_own_range_under_a_white_level(write):
    opaque = COLUMNS < SIZE // 2
    data = write(np.dstack([deep(COLOUR, 4095), deep(255 * opaque)]))
    assert error(data, np.where(opaque[..., None], COLOUR, 255), white_level=4095) == 0


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_premultiplied_alpha(picture):
    values = np.dstack([deep(picture) // 2, deep(0 * GREY + 255) // 2])
    data = tif(values, photometric="minisblack" if picture is GREY else "rgb", extrasamples=["assocalpha"])
    assert error(data, picture / 2 + 127.5) <= 2


def test_a_float_past_white_or_not_a_number_touches_no_other_pixel():
    values, expected = deep(GREY, 1, np.float64), GREY.copy()
    values[0, :4], expected[0, :4] = (1.02, -3, np.nan, 1e30), (255, 0, 0, 255)
    assert error(tif(values), expected) == 0


def test_a_tiff_of_many_bands_is_refused_with_their_number():
    with pytest.raises(InputError, match="5 bands"):
        decode(tif(np.zeros((SIZE, SIZE, 5), np.uint16), photometric="minisblack", planarconfig="contig"), SIZE)


def test_a_frame_on_another_scale_gets_a_warning_that_names_the_setting():
    dim = deep(GREY, 4095)
    dim[0, 0] = 65535
    assert "nearly black" in (warning := read_image(tif(dim), Framing(SIZE)).warning)
    assert "`white_level`" in warning
    assert "nearly white" in read_image(deep(GREY, 255, np.float32), Framing(SIZE)).warning
    for source, white_level in ((dim, 4095), (dim, "peak"), (deep(GREY), None), (encoded(GREY // 64), None)):
        assert read_image(source, Framing(SIZE, None, white_level)).warning is None


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("tag", [0x010F, 0x011A, 0x0128, 0x0131, 0x8769, 0x8825])
@pytest.mark.parametrize(("kind", "count"), [(1, 1), (2, 2), (2, 4), (3, 1), (7, 1), (11, 1)])
def test_a_mistyped_exif_tag_leaves_the_rotation_in_force(form, tag, kind, count):
    entries = sorted([(0x0112, 3, 1, b"\6"), (tag, kind, count, b"72"), *[(0x0128, 3, 1, b"\2")] * (tag != 0x0128)])
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)
    assert error(encoded(np.rot90(COLOUR), form, exif=exif, quality=98, lossless=True), COLOUR) < 16


@pytest.mark.parametrize("picture", [COLOUR, deep(COLOUR)], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("tag", [(282, "s", 0, "72"), (305, "H", 1, 7), (270, "H", 1, 7), (34675, "H", 1, 7)])
def test_a_mistyped_tiff_tag_does_no_harm(picture, tag):
    data = tif(np.rot90(picture), extratags=[(274, "H", 1, 6), (65000, *tag[1:])], software=False, metadata=None)
    data = data.replace(struct.pack("<HH", tag[0], 5), struct.pack("<HH", 64000, 5))
    assert error(data.replace(struct.pack("<H", 65000), struct.pack("<H", tag[0]), 1), COLOUR) == 0


@pytest.mark.parametrize("clean", [encoded(COLOUR), imagecodecs.png_encode(deep(COLOUR))], ids=["8 bits", "16 bits"])
def test_long_or_damaged_png_metadata_does_no_harm(clean):
    long = zlib.compress(b" " * 3_000_000)
    assert error(with_chunk(clean, b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + long), COLOUR) == 0
    assert error(with_chunk(clean, b"zTXt", b"Comment\0\0" + long), COLOUR) == 0
    assert error(with_chunk(clean, b"tEXt", b"Comment\0edited", checksum=0), COLOUR) == 0
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    profile = b"long\0\0" + zlib.compress(swapped + bytes(3_000_000))
    assert error(with_chunk(clean, b"iCCP", profile), COLOUR[..., [1, 0, 2]]) <= 1


def test_a_rotation_in_a_pngs_xmp_is_applied():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", '<rdf:Description tiff:Orientation="6"/>', zip=True)
    assert error(encoded(np.rot90(COLOUR), pnginfo=text), COLOUR) == 0


def test_a_jpeg_of_200_megapixels_counts_as_what_is_decoded():
    photo = encoded(Image.new("L", (16320, 12240), 90), "JPEG")
    assert open_image(io.BytesIO(photo), MAX_PIXELS, Framing(SIZE)).pixels == 2040 * 1530
    assert error(photo, 90) <= 1
    with pytest.raises(InputError, match="80,000,000"):
        decode(photo, SIZE, region=(0, 0, 0.001, 0.001))


def test_a_jpeg_that_cannot_be_decoded_in_little_memory_counts_in_full():
    large = Image.new("RGB", (800, 640))
    assert open_image(io.BytesIO(encoded(large, "JPEG")), MAX_PIXELS, Framing(SIZE)).pixels == 100 * 80
    assert (
        open_image(io.BytesIO(encoded(large, "JPEG", progressive=True)), MAX_PIXELS, Framing(SIZE)).pixels == 800 * 640
    )


def claims():
    png = bytearray(encoded(COLOUR))
    png[16:24] = struct.pack(">II", 60000, 60000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    frame = struct.pack(">5I2H2B", 0, 60000, 60000, 0, 0, 1, 1, 1, 0)
    yield with_chunk(with_chunk(bytes(png), b"fcTL", frame), b"acTL", struct.pack(">II", 1, 0))
    yield encoded(COLOUR, "JPEG").replace(struct.pack(">BHH", 8, SIZE, SIZE), struct.pack(">BHH", 8, 60000, 60000))
    yield b"P5 60000 60000 65535 "
    yield b"P5 1 70000000 255 "
    for picture in (GREY, deep(GREY)):
        yield tif(picture).replace(struct.pack("<HII", 4, 1, SIZE), struct.pack("<HII", 4, 1, 60000))
        yield tif(picture, tile=(48, 48)).replace(struct.pack("<HII", 4, 1, 48), struct.pack("<HII", 4, 1, 60000))
    gif = b"GIF89a" + struct.pack("<HHBBB", 1, 1, 0x80, 0, 0) + bytes(6) + b"\x21\xf9\x04\x08\0\0\0\0"
    yield gif + b"," + struct.pack("<HHHHB", 0, 0, 65535, 65535, 0) + b"\x02\x01\0\0;"


CAPPED = """
import pathlib, resource, sys
import imagecodecs, psutil
from streamalign.errors import InputError
from streamalign.images import decode

imagecodecs.png_decode  # loads its library
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (100 << 20), -1))
for path in sys.argv[1:]:
    try:
        print(decode(pathlib.Path(path), 32).max())
    except (InputError, MemoryError) as error:
        print(getattr(error, "code", "no_memory"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_with_100_mb_to_spare(tmp_path):
    """Claims are refused unread, 64 MB of RGBA are held once, and 144 MB are not called a broken file."""
    cases = [(claim, "too_many_pixels") for claim in claims()]
    for side, outcome in ((4000, "127"), (6000, "no_memory")):
        cases.append((encoded(Image.new("RGBA", (side, side), (0, 0, 0, 128)), compress_level=1), outcome))
    paths = [tmp_path / str(number) for number in range(len(cases))]
    for path, (data, _) in zip(paths, cases, strict=True):
        path.write_bytes(data)
    run = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert run.stdout.split() == [outcome for _, outcome in cases], run.stderr


def test_strips_give_the_pixels_of_the_whole():
    large = Image.fromarray(np.random.default_rng(0).integers(256, size=(1100, 1200, 4), dtype=np.uint8))
    whole = Image.alpha_composite(Image.new("RGBA", large.size, "white"), large).convert("RGB")
    assert error(large, np.array(whole.resize((SIZE, SIZE), Image.Resampling.BICUBIC))) == 0


DEEP_FILES = [TIFFS["planar"][0], TIFFS["LZW tiles"][0], pnm(deep(COLOUR)), imagecodecs.png_encode(deep(COLOUR))]


@given(st.sampled_from(DEEP_FILES), st.floats(0, 0.9))
def test_a_truncated_deep_file_is_refused(data, share):
    with pytest.raises(InputError):
        decode(data[: int(share * len(data))], SIZE)


@settings(max_examples=200)
@given(st.sampled_from(DEEP_FILES), st.integers(0, 250), st.binary(min_size=1, max_size=3))
def test_a_damaged_header_gives_pixels_or_an_input_error(data, at, damage):
    with contextlib.suppress(InputError):
        assert decode(data[:at] + damage + data[at + len(damage) :], SIZE, 100_000).shape == (SIZE, SIZE, 3)


def pages(*arrays, flagged=False):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for each in arrays:
            writer.write(each, photometric="minisblack", subfiletype=int(flagged and len(each) < SIZE))
    return file.getvalue()


def film(form, *others):
    return encoded(COLOUR, form, save_all=True, append_images=[*map(Image.fromarray, others)], quality=100)


SEVERAL = {form: film(form, 255 - COLOUR) for form in ("TIFF", "GIF", "WEBP", "PNG", "MPO", "AVIF")} | {
    "deep TIFF": pages(deep(GREY), deep(GREY), deep(GREY)),
    "pages of two sizes": pages(GREY, GREY[:30, :20]),
    "PGM": pnm(GREY, 255) * 2,
    "deep PPM": pnm(deep(COLOUR)) * 2,
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_frames_are_ambiguous(name):
    with pytest.raises(InputError, match="several frames") as caught:
        open_image(io.BytesIO(SEVERAL[name]), MAX_PIXELS)
    assert caught.value.code == "several_frames"


def test_a_thumbnail_a_pyramid_and_a_depth_map_are_no_frames():
    for grey in (GREY, deep(GREY)):
        assert error(pages(grey, grey[::2, ::2], grey[::4, ::4]), GREY) == 0
        assert error(pages(grey[:24, :24], grey, flagged=True), GREY) == 0
    for other in (GREY, COLOUR[::2, ::2]):
        assert error(film("MPO", other), decode(encoded(COLOUR, "JPEG", quality=100), SIZE)) == 0
