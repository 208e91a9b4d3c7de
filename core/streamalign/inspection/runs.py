"""Folds that keep a part's near-copies together, whether they came one after another or far apart."""

import torch
from torch import Tensor
from torch.nn import functional

FOLDS = 6
_LAYOUT_CHANNELS = 32
_COPY_COSINE = 0.4  # views of one tile have about 0.7, and two tiles or two pieces of steel under 0.3
_LINKS, _LARGE_ENOUGH = 4, 8
_RUNS_IN_A_FOLD = 4


def layout(patches: Tensor) -> Tensor:
    """What lies where in an image, from its patches [P, W], without what they all share."""
    some = patches[:, :_LAYOUT_CHANNELS].float()
    return (some - some.mean(0)).flatten()


def parts(layouts: Tensor, usual: Tensor) -> Tensor:
    """For each image, the row of its first near-copy. `usual` is the good images' mean layout.

    The closest pairs join first. No group outgrows half a fold, since a product's variants look alike too.
    """
    centred, count = functional.normalize(layouts - usual), len(layouts)
    cosines, partners = (centred @ centred.T).fill_diagonal_(-1).topk(min(_LINKS, count))
    links = (cosines > _COPY_COSINE).nonzero()
    links = links[cosines[tuple(links.T)].argsort(descending=True, stable=True)]
    groups, largest = [[row] for row in range(count)], max(count // (2 * FOLDS), _LARGE_ENOUGH)
    for left, right in zip(links[:, 0].tolist(), partners[tuple(links.T)].tolist(), strict=True):
        if groups[left] is not groups[right] and len(joined := groups[left] + groups[right]) <= largest:
            for row in joined:
                groups[row] = joined
    return torch.tensor([min(group) for group in groups])


def folds(parts: Tensor) -> Tensor:
    """The parts in order of arrival are cut into runs, which are dealt to the folds in turn."""
    firsts, places = parts.unique(return_inverse=True)
    runs: Tensor = places * min(FOLDS * _RUNS_IN_A_FOLD, len(firsts)) // len(firsts)
    return runs % FOLDS
