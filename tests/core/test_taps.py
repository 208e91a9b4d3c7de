"""The patches that inspection reads come from the trunk's one pass, and leave its output as it is."""

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from streamalign import Bundle
from streamalign.encoder.load import load_pretrained
from streamalign.encoder.run import Backbone
from streamalign.encoder.taps import APPEARANCE
from streamalign.encoder.tiles import TILE, Tiling
from tests.support import tiny

CPU = torch.device("cpu")


def noise(backbone):
    return backbone.blank(2).random_(256, generator=torch.Generator().manual_seed(0))


def joined(maps):
    return torch.cat([functional.layer_norm(each.permute(0, 2, 3, 1), each.shape[1:2]) for each in maps], dim=-1)


def cosines(patches):
    directions = functional.normalize(patches.flatten(0, 2).float())
    return directions @ directions.T


def test_the_default_trunk_gives_timms_patches_after_blocks_4_7_and_10():
    backbone = Backbone(Bundle.default().encoder, 2, CPU)
    pixels = functional.interpolate(noise(backbone).permute(0, 3, 1, 2)[..., :8, :8], 168).permute(0, 2, 3, 1)
    hidden, patches = backbone.tapped(pixels)
    assert torch.equal(hidden, backbone.hidden(pixels))
    images = (pixels.permute(0, 3, 1, 2) - backbone.trunk.mean) / backbone.trunk.std
    maps = backbone.model.forward_intermediates(images, indices=[3, 6, 9], intermediates_only=True)
    assert patches.shape == (2, 12, 12, 576 + APPEARANCE)
    patches = patches[..., :576]
    assert (cosines(patches) - cosines(joined(maps))).abs().mean() < 0.04
    assert (cosines(patches) - cosines(joined(maps[:1]))).abs().mean() > 0.04


def test_a_resnet_gives_its_maps_at_strides_8_and_16():
    backbone = Backbone(load_pretrained("resnet18.a1_in1k", 96), 1, CPU, "fp32")
    pixels = noise(backbone)
    maps = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(2, 3)).eval()
    with torch.no_grad():
        early, late = maps((pixels.permute(0, 3, 1, 2) - backbone.trunk.mean) / backbone.trunk.std)
    expected = functional.normalize(joined([functional.avg_pool2d(early, 2), late, late]), dim=-1)
    assert backbone.taps.depths == (4, 5, 6)
    found = (backbone.tapped(pixels)[1][..., :576] * backbone.taps.signs[:576]).float()
    assert functional.cosine_similarity(found[..., 64:128], expected[..., 64:128], dim=-1).min() > 0.999
    assert functional.cosine_similarity(found[..., 384:], expected[..., 384:576], dim=-1).min() > 0.999


@pytest.mark.parametrize(("name", "size"), [("test_vit3", 64), ("test_convnext", 64), ("test_efficientnet", 72)])
def test_tapping_leaves_the_output_as_it_is(name, size, tmp_path):
    backbone = Backbone(load_pretrained(str(tiny.write_backbone(tmp_path, name)), size), 2, CPU, "fp32")
    pixels, taps = noise(backbone), backbone.taps
    hidden, patches = backbone.tapped(pixels)
    assert torch.equal(hidden, backbone.hidden(pixels))
    assert patches.shape[3] == taps.width + APPEARANCE
    assert patches.shape[1] == patches.shape[2] >= 4


@settings(max_examples=20)
@given(st.sampled_from([8, 14, 16, 32]), st.integers(9, 70), st.integers(9, 40))
def test_tiles_overlap_and_join_to_the_whole(step, rows, columns):
    cells = torch.arange(2 * rows * columns, dtype=torch.int32).view(2, rows, columns, 1)
    tiling, pixels = Tiling(step), cells.repeat_interleave(step, 1).repeat_interleave(step, 2)
    tiles = tiling.cut(pixels)
    assert max(tiles.shape[2:4]) <= TILE
    assert (tiles[0].numel() > pixels[0].numel()) == (max(rows, columns) * step > TILE)
    assert torch.equal(tiling.join(tiles.transpose(0, 1)[:, :, ::step, ::step], *pixels.shape[1:3]), cells)
