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
_OWN_COSINE = 0.5  # in what other images cannot explain, they keep 0.65, and two parts in one pose 0.35
_SURELY_A_COPY = 0.9  # a burst can outgrow its group, and then its other frames explain it
_RIDGE = 1e-3
_LINKS, _LARGE_ENOUGH = 4, 8
_RUNS_IN_A_FOLD = 4


def layout(grid: Tensor) -> Tensor:
    """What lies where in an image, from its patches [rows, columns, W], without what they all share."""
    some = pooled(grid[None, ..., :_LAYOUT_CHANNELS].float(), _LAYOUT_SIDE, _LAYOUT_SIDE).flatten(0, 2)
    return (some - some.mean(0)).flatten()


def parts(layouts: Tensor, usual: Tensor) -> Tensor:
    """For each image, the row of its first near-copy. `usual` is the good images' mean layout.

    Parts of one variant or pose look alike too. Later parts will have such neighbours, so leaving those out would
    raise the threshold. Only near-copies are still alike in what the images outside their group cannot explain.
    """
    centred, plain = functional.normalize(layouts - usual), functional.normalize(layouts).double()
    groups = _linked(cosines := centred @ centred.T, _COPY_COSINE)
    is_inside = groups[:, None] == groups
    # The inverse of a block of the inverse is that block's covariance, given all the rest.
    rest = torch.linalg.inv(torch.linalg.inv(plain @ plain.T + _RIDGE * torch.eye(len(plain))) * is_inside).float()
    lengths = rest.diagonal().sqrt()
    return _linked(cosines.where(cosines > _SURELY_A_COPY, rest / lengths / lengths[:, None]) * is_inside, _OWN_COSINE)


def _linked(cosines: Tensor, least: float) -> Tensor:
    """No group outgrows half a fold."""
    count = len(cosines)
    best, partners = cosines.clone().fill_diagonal_(-1).topk(min(_LINKS, count))
    distances = (1 - best).masked_fill(best <= least, math.inf)
    return joined(distances, partners, torch.full((count,), max(count // (2 * FOLDS), _LARGE_ENOUGH)))


def folds(parts: Tensor) -> Tensor:
    """The parts in order of arrival are cut into runs, which are dealt to the folds in turn."""
    firsts, places = parts.unique(return_inverse=True)
    runs: Tensor = places * min(FOLDS * _RUNS_IN_A_FOLD, len(firsts)) // len(firsts)
    return runs % FOLDS
