import torch

from streamalign_prep import PrepConfig, prepare, views
from tests.support import tiny


def test_a_view_is_a_crop_from_inside_the_image_or_the_image_relit():
    ramp = torch.linspace(40, 200, 41).round().byte()[None, None, :, None].expand(4, 41, 41, 3)
    draws = torch.tensor(
        [
            [0, 1, 1, 0, 0, 1, 0, 0],  # all of it
            [0, 1, 1, 0, 0, 0, 0, 0],  # all of it, mirrored
            [0, 0, 0, 1, 1, 1, 0, 0],  # the smallest crop, at the far corner
            [1, 0, 0, 0, 0, 0, 0, 0.5],  # the least gain
        ]
    )
    whole, mirrored, corner, dimmed = views.varied(ramp, draws)
    assert torch.equal(whole, ramp[0])
    assert torch.equal(mirrored, ramp[0].flip(1))
    assert (corner[0, [0, -1], 0] - torch.tensor([72, 200])).abs().max() <= 1
    assert (dimmed - ramp[0] * torch.tensor(-0.5).exp()).abs().max() <= 0.5


def test_views_widen_the_covariance_within_classes_and_change_nothing_else(bundle_dir, tmp_path):
    images = sorted((bundle_dir.parent / "images").rglob("*.png"))[::4]
    settings = {"backbone": str(bundle_dir.parent / "backbone"), "image_size": tiny.SIZE, "meta_epochs": 0}
    plain, widened = (
        prepare(images, tmp_path / str(count), PrepConfig(views=count, **settings), device="cpu").prior
        for count in (0, 100)
    )
    added = torch.linalg.eigvalsh(widened.within - plain.within)
    assert added.max() > 0
    assert added.min() > -1e-4 * added.max()
    assert torch.equal(widened.between, plain.between)
    assert torch.equal(widened.mean, plain.mean)
