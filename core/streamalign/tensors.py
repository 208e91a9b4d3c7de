"""Small tensor operations that the learners share."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

NEVER = -1e30  # the score of a spare column; −inf would give NaN under a weight of zero


def shrink(covariance: Tensor, ratio: float) -> Tensor:
    """(1 − r)·S + r·tr(S)/d·I"""
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    return (1 - ratio) * covariance + ratio * covariance.diagonal().mean() * identity


def grown(rows: Tensor, count: int, fill: float = 0) -> Tensor:
    """A copy with at least `count` rows."""
    if count <= len(rows):
        return rows.clone(memory_format=torch.contiguous_format)
    return torch.cat([rows, rows.new_full((count - len(rows), *rows.shape[1:]), fill)])


def copies(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Clones. On a GPU, floats of one type take one kernel between them."""
    originals = list(tensors)
    floats = [each for each in originals if each.is_floating_point()]
    cloned = iter(torch._foreach_mul(floats, 1) if floats else ())
    return [next(cloned) if each.is_floating_point() else each.clone() for each in originals]


def pooled(grids: Tensor, rows: int, columns: int) -> Tensor:
    """Adaptive average pooling of [N, H, W, channels] as two products, which ONNX has for any pair of sizes."""
    narrow: Tensor = (_windows(grids, 1, rows) @ grids.flatten(2)).unflatten(2, (-1, grids.shape[3]))
    return _windows(grids, 2, columns) @ narrow


def _windows(grids: Tensor, axis: int, count: int) -> Tensor:
    length = grids.shape[axis]
    windows, places = torch.arange(count, device=grids.device)[:, None], torch.arange(length, device=grids.device)
    inside = (((places + 1) * count > windows * length) & (places * count < (windows + 1) * length)).to(grids.dtype)
    return inside / inside.sum(1, keepdim=True)


def keep(module: nn.Module) -> None:
    """Make a module's plain tensors its buffers, as they are, with any gradient that they carry."""
    for name in [name for name, value in vars(module).items() if isinstance(value, Tensor)]:
        module.register_buffer(name, vars(module).pop(name))


def rank_in_class(class_ids: Tensor) -> Tensor:
    """For each position, how many earlier ones have the same class."""
    ids = class_ids.numpy()
    order = ids.astype(np.min_scalar_type(ids.max(initial=0))).argsort(stable=True)  # small types get a radix sort
    counts, ranks = np.bincount(ids), np.empty_like(ids)
    ranks[order] = np.arange(len(ids)) - (counts.cumsum() - counts).repeat(counts)
    return torch.from_numpy(ranks)
