"""Folds that keep a part's near-copies together, whether they came one after another or far apart."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.memory.copies import joined
from streamalign.tensors import pooled

FOLDS = 6
_LAYOUT_CHANNELS, _LAYOUT_SIDE = 32, 12
_COPY_COSINE = 0.4  # views of one tile have about 0.7, and two tiles or two pieces of steel under 0.3
_LINKS, _LARGE_ENOUGH = 4, 8
_RUNS_IN_A_FOLD = 4


def layout(grid: Tensor) -> Tensor:
    """What lies where in an image, from its patches [rows, columns, W], without what they all share."""
    some = pooled(grid[None, ..., :_LAYOUT_CHANNELS].float(), _LAYOUT_SIDE, _LAYOUT_SIDE).flatten(0, 2)
    return (some - some.mean(0)).flatten()


def parts(layouts: Tensor, usual: Tensor) -> Tensor:
    """For each image, the row of its first near-copy. `usual` is the good images' mean layout.

    No group outgrows half a fold, since a product's variants look alike too.
    """
    centred, count = functional.normalize(layouts - usual), len(layouts)
    cosines, partners = (centred @ centred.T).fill_diagonal_(-1).topk(min(_LINKS, count))
    distances = (1 - cosines).masked_fill(cosines <= _COPY_COSINE, math.inf)
    return joined(distances, partners, torch.full((count,), max(count // (2 * FOLDS), _LARGE_ENOUGH)))


def folds(parts: Tensor) -> Tensor:
    """The parts in order of arrival are cut into runs, which are dealt to the folds in turn."""
    firsts, places = parts.unique(return_inverse=True)
    runs: Tensor = places * min(FOLDS * _RUNS_IN_A_FOLD, len(firsts)) // len(firsts)
    return runs % FOLDS
