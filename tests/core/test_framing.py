"""How a model sees: its bundle, its size, the frame's shape and crops."""

import gc
import io
import weakref

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from streamalign import Bundle, ConfigError, InputError, Learner, LearningConfig
from streamalign.encoder.load import load_pretrained
from streamalign.encoder.run import Backbone
from streamalign.images import Framing, picture, read_image, to_png
from streamalign.model.engine import Engine, trunk_key
from tests.support import tiny

CPU = torch.device("cpu")
NOISE = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)


@given(st.integers(16, 600), st.sampled_from([None, 8, 14, 32]), st.integers(1, 300), st.integers(1, 300))
def test_a_png_of_a_models_pixels_decodes_to_the_same(size, step, height, width):
    framing = Framing(size, step=step)
    pixels = read_image(np.resize(NOISE, (height, width, 3)), framing).pixels
    assert np.array_equal(read_image(to_png(pixels), framing).pixels, pixels)


@given(st.integers(200, 2000), st.integers(200, 2000))
def test_a_step_keeps_the_area_and_the_aspect(height, width):
    rows, columns = Framing(392, step=14).shape(height, width)
    assert (rows % 14, columns % 14) == (0, 0)
    assert rows * columns == pytest.approx(392**2, rel=0.06)
    assert 0.8 < (rows / columns) / (height / width) < 1.25


def test_a_crop_is_cut_at_full_depth_and_takes_the_place_of_the_region():
    deep = imagecodecs.png_encode(np.rint(NOISE / 255 * 4095).astype(np.uint16))
    cut = read_image(deep, Framing(45, (0, 0, 0.1, 0.1), 4095), crop=(0.5, 0.5, 0.875, 1))
    assert np.array_equal(cut.pixels, NOISE[45:, 60:105])
    with pytest.raises(InputError, match="no box"):
        read_image(deep, Framing(45), crop=(0.5, 0, 0.5, 1))


def test_a_picture_is_upright_and_bare_and_never_enlarged():
    exif = Image.Exif()
    exif[274], exif[271] = 6, "a camera"
    sent = tiny.encoded(np.rot90(NOISE), exif=exif)
    assert np.array_equal(picture(sent, longest=500), NOISE)
    assert (picture(sent, longest=60).size, picture(sent, crop=(0, 0, 0.5, 1)).size) == ((60, 45), (60, 90))
    picture(sent).save(file := io.BytesIO(), "PNG")
    assert b"a camera" not in file.getvalue()


def test_an_array_with_one_channel_is_grey():
    assert np.array_equal(picture(NOISE[..., :1]), NOISE[..., [0, 0, 0]])


def test_frames_of_an_undeclared_depth_are_not_learned_until_white_level_is_set(make_learner):
    frames = [np.rint(tiny.pixels(kind, 0) / 255 * 4095).astype(np.uint16) for kind in range(2)]
    with pytest.raises(InputError, match=r"image 0.*`white_level`"):
        make_learner().learn(frames, ["a", "b"])
    (learner := make_learner(white_level=4095)).learn(frames, ["a", "b"])
    assert [each.label for each in learner.predict(frames)] == ["a", "b"]


def test_a_model_of_another_size_learns_and_comes_back_from_its_file(make_learner, tmp_path):
    learner, (images, labels) = make_learner(image_size=60), tiny.batch(0, size=32)
    learner.learn(images, labels)
    learner.save(tmp_path / "model")
    loaded = Learner.load(tmp_path / "model", device="cpu")
    assert loaded.encode(images).hidden.shape[1] == 1 + 4 * 4
    assert loaded.predict(images) == learner.predict(images)
    assert [each.label for each in loaded.predict(images)] == labels


@pytest.mark.parametrize("name", ["test_vit", "eva02_tiny_patch14_224", "test_resnet"])
def test_each_family_runs_at_another_size(name, tmp_path):
    encoder = load_pretrained(str(tiny.write_backbone(tmp_path, name)), 56 if "eva" in name else 32)
    backbone = Backbone(encoder, 1, CPU, "fp32", 96)
    assert abs(backbone.image_size - 96) <= 7
    assert backbone.features(backbone.hidden(backbone.blank(2))).shape == (2, backbone.width)


def test_models_share_a_backbone_when_size_cut_and_precision_agree(bundle):
    def key(**settings):
        return trunk_key(bundle.manifest, LearningConfig(**settings))

    assert key() == key(image_size=tiny.SIZE, method="memory", region=(0, 0, 1, 0.5), bundle="own")
    assert len({key(), key(image_size=64), key(adapt_blocks=2), key(precision="fp32")}) == 4


@pytest.mark.parametrize("good", [(), ("k0",)])
def test_a_backbone_is_freed_without_the_collector(good):
    config = LearningConfig(good=good, image_size=56)
    gc.disable()
    try:
        learner = Learner(config=config, device="cpu")
        learner.learn(*tiny.batch(0, size=4))
        learner.predict([tiny.png(0)])
        backbone = learner._engine.backbone
        parts = [weakref.ref(each) for each in (backbone, *backbone.model.parameters())]
        del learner, backbone
        assert not any(each() is not None for each in parts)
    finally:
        gc.enable()


def test_a_bundle_in_the_settings_is_a_name_and_never_a_path(bundle_dir):
    with pytest.raises(ValueError, match="pattern"):
        LearningConfig(bundle=str(bundle_dir))
    with pytest.raises(ConfigError, match="small, base"):
        Bundle.named("large")
    with pytest.raises(ValueError, match="only an inspection model"):
        LearningConfig(image_size=1024)


def test_a_stored_inspection_model_keeps_the_square_of_its_bundle(bundle):
    stored = LearningConfig.model_validate({"good": ["ok"]}, context={"format": 2})
    again = LearningConfig.model_validate(stored.model_dump(mode="json"), context={"format": 3})
    assert Engine(bundle, again, CPU).framing == Framing(tiny.SIZE, exact=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_jpeg_keeps_its_edges_in_place_and_inspection_reads_every_pixel(orientation, make_learner):
    exif = Image.Exif()
    exif[274] = orientation
    sent = tiny.encoded(Image.fromarray(NOISE[:6, :6]).resize((329, 425)), "JPEG", quality=98, exif=exif)
    whole = read_image(picture(sent), Framing(32)).pixels.astype(int)
    assert np.abs(read_image(sent, Framing(32)).pixels - whole).mean() < 1.5
    framing = make_learner(good=["good"], image_size=32)._engine.framing
    assert np.array_equal(read_image(sent, framing).pixels, read_image(picture(sent), framing).pixels)
