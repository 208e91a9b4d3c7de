"""Files as people have them decode to what a viewer shows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from streamalign import InputError
from streamalign.images import decode
from tests.support.tiny import SIZE, encoded

ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE]
UPRIGHT = np.stack([7 * ROWS, 7 * COLUMNS, 200 - 3 * ROWS], axis=-1).astype(np.uint8)
GREY = (4 * ROWS + 3 * COLUMNS).astype(np.uint8)


def error(data, expected):
    expected = expected if expected.ndim == 3 else np.stack([expected] * 3, axis=-1)
    return np.abs(decode(data, SIZE).astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("mode", "form", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("P", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("P", "GIF", {}),
        *(("RGB", form, {}) for form in ("WEBP", "AVIF", "BMP", "TIFF", "HEIF", "PPM")),
    ],
)
def test_formats(mode, form, options):
    image = Image.fromarray(UPRIGHT)
    image = image.quantize(256) if mode == "P" else image.convert(mode)
    assert error(encoded(image, form, **options), UPRIGHT) < 4


# How a camera stores an upright scene under each EXIF orientation.
STORED = {1: UPRIGHT, 2: UPRIGHT[:, ::-1], 3: UPRIGHT[::-1, ::-1], 4: UPRIGHT[::-1], 5: UPRIGHT.swapaxes(0, 1)}
STORED |= {6: np.rot90(UPRIGHT), 7: UPRIGHT[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(UPRIGHT, -1)}


@pytest.mark.parametrize("form", ["JPEG", "TIFF", "WEBP", "PNG"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientations(orientation, form):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert error(encoded(STORED[orientation].copy(), form, exif=exif), UPRIGHT) < 4


def test_transparency_shows_white_and_not_the_colour_under_it():
    alpha = np.where(COLUMNS < SIZE // 2, 255, 0).astype(np.uint8)
    assert error(encoded(np.dstack([UPRIGHT, alpha])), np.where(alpha[..., None], UPRIGHT, 255)) == 0
    keyed = encoded(GREY.astype(np.uint16) * 257, transparency=0)
    assert error(keyed, np.where(GREY, GREY, 255)) == 0


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    assert error(encoded(UPRIGHT, icc_profile=swapped), UPRIGHT[..., [1, 0, 2]]) < 1
    assert error(encoded(UPRIGHT, icc_profile=b"nonsense"), UPRIGHT) == 0


def test_paths_arrays_and_pil_images_give_the_same(tmp_path):
    (tmp_path / "a.PNG").write_bytes(encoded(UPRIGHT))
    for source in (tmp_path / "a.PNG", str(tmp_path / "a.PNG"), UPRIGHT, Image.fromarray(UPRIGHT)):
        assert np.array_equal(decode(source, SIZE), UPRIGHT)


def test_postscript_is_not_opened():
    with pytest.raises(InputError, match="not an image"):
        decode(encoded(UPRIGHT, "EPS"), SIZE)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM"]), st.floats(0, 0.8))
def test_a_truncated_file_is_refused(form, share):
    data = encoded(UPRIGHT, form)
    with pytest.raises(InputError):
        decode(data[: int(share * len(data))], SIZE)


@pytest.mark.parametrize("orientation", STORED)
def test_a_region_is_cut_from_the_upright_image_in_full_detail(orientation):
    scene = np.zeros((16 * SIZE, 16 * SIZE), np.uint8)
    scene[:, 4 * SIZE : 5 * SIZE] = stripes = np.where(COLUMNS[0] // 2 % 2, 200, 50)
    turn = {2: [0], 3: [3], 4: [1], 5: [5], 6: [2], 7: [6], 8: [4]}.get(orientation, [])
    image, exif = Image.fromarray(scene), Image.Exif()
    exif[0x0112] = orientation
    data = encoded(image.transpose(*turn) if turn else image, "JPEG", exif=exif, quality=95)
    assert np.abs(decode(data, SIZE, region=(4 / 16, 0, 5 / 16, 1))[..., 0] - stripes).mean() < 4
