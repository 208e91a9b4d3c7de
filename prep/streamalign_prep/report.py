"""Before and after, on images that took no part in training. None of it needs labels."""

import torch
from torch import Tensor
from torch.nn import functional

_NEIGHBOURS = 5


def with_crops(pixels: Tensor) -> Tensor:
    """The images, and then a mirrored crop of each."""
    size = pixels.shape[1]
    crops = pixels[:, size // 4 : -size // 4, size // 4 : -size // 4].flip(2).permute(0, 3, 1, 2)
    crops = functional.interpolate(crops.float(), size=(size, size), mode="bilinear").byte().permute(0, 2, 3, 1)
    return torch.cat([pixels, crops])


def compare(old: Tensor, new: Tensor) -> dict[str, float]:
    """Both are the features of `with_crops`."""
    before, after = (functional.normalize(features.cpu()).chunk(2) for features in (old, new))
    kept = _neighbours(before[0]) & _neighbours(after[0])
    return {
        "held_out": len(kept),
        "crop_match_before": _crop_match(*before),
        "crop_match_after": _crop_match(*after),
        "effective_rank_before": _effective_rank(before[0]),
        "effective_rank_after": _effective_rank(after[0]),
        "neighbours_kept": float(kept.sum() / (_NEIGHBOURS * len(kept))),
        "feature_cosine": float((before[0] * after[0]).sum(1).mean()),
    }


def describe(report: dict[str, float]) -> str:
    return (
        f"On {report['held_out']:.0f} held-out images, before → after:\n"
        f"  crops that find their image   {report['crop_match_before']:.1%} → {report['crop_match_after']:.1%}\n"
        f"  effective rank of features    {report['effective_rank_before']:.1f} → "
        f"{report['effective_rank_after']:.1f}\n"
        f"  nearest neighbours kept       {report['neighbours_kept']:.1%}\n"
        f"  cosine of old and new         {report['feature_cosine']:.4f}\n"
        "These show how far the encoder moved, not that it classifies better. "
        "On our benchmarks, refining paid only where the encoder did poorly. "
        "Run `streamalign eval` on labeled images with and without this bundle before you adopt it."
    )


def _crop_match(images: Tensor, crops: Tensor) -> float:
    return float(((crops @ images.T).argmax(1) == torch.arange(len(images))).float().mean())


def _effective_rank(features: Tensor) -> float:
    energy = torch.linalg.svdvals(features - features.mean(0)) ** 2
    return float(torch.special.entr(energy / energy.sum().clamp_min(1e-12)).sum().exp())


def _neighbours(features: Tensor) -> Tensor:
    similarity = (features @ features.T).fill_diagonal_(-2)
    return torch.zeros_like(similarity, dtype=torch.bool).scatter(1, similarity.topk(_NEIGHBOURS).indices, True)
