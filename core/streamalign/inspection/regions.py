"""Regions: the connected patches of a rejected part that are above the threshold. N images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from streamalign.images import Region
from streamalign.inspection import frames
from streamalign.marks import connected

MOST = 100
_ROUNDS, _HALVINGS = 8, 3
NEAR_THE_PEAK = 0.7  # outlines the place that stands out, where none is above the threshold
MARGIN = 0.3  # for any region but the worst, since a defect makes all patches of its image a little odd
_MOST_FINER = 4  # than the patches, are the cells of a heat map of the whole image


@dataclass(frozen=True)
class DefectRegion:
    """In shares of the upright image."""

    box: Region
    area: float
    score: float
    label: str


def area_of(frame: Region) -> float:
    return (frame[2] - frame[0]) * (frame[3] - frame[1])


def of_patches(
    heat: NDArray[Any], kinds: NDArray[Any], labels: Sequence[str], threshold: float, least_area: float, frame: Region
) -> list[DefectRegion]:
    """The worst first. `kinds` are places among `labels`, and the patches cover `frame`."""
    (pieces, count), regions = connected(heat > threshold), []
    corner, sides = np.array(frame[:2]), np.subtract(frame[2:], frame[:2]) / heat.shape[::-1]
    areas = np.bincount(pieces.ravel(), minlength=count + 1) * area_of(frame) / heat.size
    scores = np.full(count + 1, -np.inf)
    np.maximum.at(scores, pieces, heat)
    large = [number for number in np.argsort(-scores, kind="stable") if number and areas[number] >= least_area]
    for number in [each for each in large if each == large[0] or scores[each] > threshold + MARGIN][:MOST]:
        inside = pieces == number
        places = np.argwhere(inside)[:, ::-1]
        box = np.concatenate([corner + sides * places.min(0), corner + sides * (places.max(0) + 1)])
        label = labels[kinds[inside][heat[inside].argmax()]]
        regions.append(
            DefectRegion((*box.clip(0, 1).round(5).tolist(),), float(areas[number]), float(scores[number]), label)
        )
    return regions


def of_the_frame(faults: list[float], threshold: float, frame: Region) -> DefectRegion | None:
    name = frames.named(faults, threshold)
    return DefectRegion(frame, area_of(frame), max(faults), f"frame: {name}") if name else None


def pieces_of(above: Tensor) -> Tensor:
    """[N, cells]: for each cell of [N, rows, columns], the last one that it is connected to, or itself if not `above`.

    Neighbours hook their trees together and the paths are halved (Shiloach and Vishkin), without leaving the device.
    """
    inside = above[:, None].float()
    parents = torch.ones_like(inside).flatten(1).cumsum(1).long() - 1
    for _ in range(_ROUNDS):
        best = functional.max_pool2d(parents.view_as(inside) * inside, 3, 1, 1) * inside
        parents = parents.float().scatter_reduce(1, parents, best.flatten(1), "amax").long()
        for _ in range(_HALVINGS):
            parents = parents.gather(1, parents)
    return parents


def shares_of(pieces: Tensor, above: Tensor) -> Tensor:
    """[N, cells]: at each piece's last cell, the share of all cells that it has."""
    cells = above.flatten(1).float()
    return torch.zeros_like(cells).scatter_add(1, pieces, cells) / torch.ones_like(cells).sum(1, keepdim=True)


def has_region(above: Tensor, least_share: Tensor) -> Tensor:
    """[N]: whether the connected cells of [N, rows, columns] make up this share anywhere."""
    return shares_of(pieces_of(above), above).amax(1) >= least_share


def over_the_image(heat: Tensor, frame: Region) -> Tensor:
    """Heat maps of `frame` as maps of the whole image. What lies outside gets the lowest value inside."""
    lowest = heat.amin((1, 2), keepdim=True)
    down, across = (_placing(heat, 2 - axis, *frame[axis::2]) for axis in (1, 0))
    return lowest + down @ (heat - lowest) @ across.T


def _placing(heat: Tensor, axis: int, start: float, end: float) -> Tensor:
    """[cells, patches]: each cell of the whole image takes the mean of the patches that it overlaps."""
    finer = min(math.ceil(round(1 / (end - start), 3)), _MOST_FINER)
    cells, patches = (torch.arange(each * heat.shape[axis] + 1, device=heat.device).float() for each in (finer, 1))
    cells, patches = cells / cells[-1], start + (end - start) * patches / patches[-1]
    overlaps = torch.minimum(cells[1:, None], patches[1:]) - torch.maximum(cells[:-1, None], patches[:-1])
    return functional.normalize(overlaps * (overlaps > 1e-6), p=1)
