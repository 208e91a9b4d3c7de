"""Near-copies: frames of one object, and looser bursts of one scene. They are no independent evidence.

Two images are alike by their squared distance, in features and in colour, as a share of how far the other classes lie.
N images.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from streamalign.encoder.colours import SHADES

FOLDS = 5
_COPY_RATIO, _COPY_SPREAD = 0.5, 0.15  # of the distance to the next class, and of that within a cluster of the prior
_BURST_RATIO, _BURST_SPREAD = 1.0, 0.9  # of the distance to other classes' images, and of that within a class
_BURST_CONTRAST, _BEYOND = (
    0.6,
    1.5,
)  # the images of a burst stand out from their surroundings, as mere neighbours do not
_LARGEST_BURST = 24  # more scenes that are alike are a kind within their class
_MOST_COPIES = 8  # unless they are an object's: a fixed camera makes all images alike, and they still have to count
_OBJECT_SPREAD, _OBJECT_RIVALS = 0.5, 0.5  # of the squared distance within a class, and of that to other classes
_OBJECT_FRAMES, _OBJECT_SHARES = 64, (0.4, 0.7)  # a look that fills more of its class is how the class looks
_FIXED_CAMERA = 0.7  # a class whose near-copies have more of its spread has no objects to tell apart
_LINKS, _CHUNK, _NEAR_ROWS, _FAR_ROWS = 6, 128, 128, 2048
_RIVALS, _RIVAL_RANK = 4000, 3  # not the nearest, which may be a copy with a wrong label
_TINY = 1e-6


def joined(distances: Tensor, partners: Tensor, largest: Tensor, start: Tensor | None = None) -> Tensor:
    """For each image, the first row of its group.

    Row i may join `partners[i]` where `distances[i]` is finite. The closest pairs join first, and no group outgrows
    its members' `largest`. The groups in `start` have joined already.
    """
    links = distances.isfinite().nonzero()
    links = links[distances[tuple(links.T)].argsort(stable=True)]
    groups, most = [[row] for row in range(len(partners))], largest.tolist()
    for row, first in enumerate([] if start is None else start.tolist()):
        if row != first:
            groups[row] = groups[first]
            groups[row].append(row)
    for left, right in zip(links[:, 0].tolist(), partners[tuple(links.T)].tolist(), strict=True):
        small, large = sorted((groups[left], groups[right]), key=len)
        if small is not large and len(small) + len(large) <= most[left]:
            large += small
            for row in small:
                groups[row] = large
    firsts = {id(group): row for row, group in reversed([*enumerate(groups)])}
    return torch.tensor([firsts[id(group)] for group in groups], dtype=torch.int64)


def sizes(groups: Tensor) -> Tensor:
    """For each image, how many its group has."""
    return groups.bincount()[groups]


def folds(groups: Tensor, class_ids: Tensor) -> Tensor:
    """For each image, its group's fold. A class's largest group goes first, each to the fold that has least of it."""
    firsts, places, counts = groups.unique(return_inverse=True, return_counts=True)
    order, numbers, loads = counts.argsort(descending=True, stable=True), [0] * len(firsts), dict[int, list[float]]()
    for at, id_, count in zip(order.tolist(), class_ids[firsts[order]].tolist(), counts[order].tolist(), strict=True):
        load = loads.setdefault(id_, [(fold + id_) % FOLDS / FOLDS for fold in range(FOLDS)])
        numbers[at] = load.index(min(load))
        load[numbers[at]] += count
    return torch.tensor(numbers, dtype=torch.int64)[places]


@dataclass(frozen=True)
class Likeness:
    features: Tensor
    colours: Tensor  # [N, 0] without them
    class_ids: Tensor
    spread: float  # the trace of the prior's within-class covariance

    def copies(self) -> Tensor:
        """Groups of frames of one object under one label."""
        return self._groups

    def copied(self, rows: Tensor, class_means: Tensor) -> Tensor:
        """Those of `rows` that are not the first of their `copies`. Most batches have none, which is quick to see.

        `class_means` stand for the classes that are not here.
        """
        ids, at = self.class_ids.numpy(), rows.numpy()
        may_link = (ids[at, None] == ids) & (at[:, None] != np.arange(len(ids)))
        may_link &= _squares(self.features[rows], self.features).numpy() <= _COPY_SPREAD * 2 * self.spread
        if not may_link.any():
            return rows[:0]
        ratios = self._copy_ratios(class_means)
        if not (ratios(rows, torch.arange(len(ids))).isfinite().numpy() & may_link).any():
            return rows[:0]
        return rows[self._copies(ratios)[rows] != rows]

    def long_copies(self) -> Tensor:
        """The same for a split, where a group may be as large as half its class."""
        largest = (sizes(self.class_ids) // 2).clamp_min(1)
        return joined(*self._links(self._copy_ratios(), self.class_ids, _FAR_ROWS), largest, self.copies())

    def duplicates(self) -> Tensor:
        """The same for people to see: under any labels, and however many or far apart."""
        count = len(self.class_ids)
        return joined(*self._links(self._copy_ratios(), 0 * self.class_ids, count), torch.full((count,), count))

    def bursts(self) -> Tensor:
        """Looser groups, for judging a model on scenes that it has not seen. None outgrows half a large class."""
        counts, of_copies, frames = sizes(self.class_ids), self._copy_ratios(), sizes(copies := self.copies())
        beyond = self._beyond_a_burst(frames)
        reach = (_BURST_CONTRAST * beyond).clamp_max(_BURST_SPREAD * self._within)
        # The exposure may change within a burst. But in a small class only the shades tell one from mere neighbours.
        most_shades = torch.where(beyond.isfinite(), 1.0, math.inf)
        scales = self._to_rivals(self.features), self._to_rivals(self._shades)
        ratio = self._ratios(*scales, _BURST_RATIO, reach, most_shades)

        def either(rows: Tensor, others: Tensor) -> Tensor:
            return torch.minimum(ratio(rows, others), of_copies(rows, others) - _COPY_RATIO)  # copies join first

        each = torch.stack([_spreads(self.features, copies), (frames > 1).float(), 1 / frames], 1)
        among_frames, copied, objects = _means(each, self._columns)[self._columns].T
        has_objects = among_frames <= _FIXED_CAMERA * copied * _spreads(self.features, self.class_ids)
        small = _MOST_COPIES / torch.where(has_objects, objects, 1)
        largest = (counts // 2).minimum(_LARGEST_BURST * frames).maximum(small)
        return joined(*self._links(either, self.class_ids, _FAR_ROWS), largest, copies)

    def _copies(self, ratios: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        links = self._links(ratios, self.class_ids, _NEAR_ROWS)
        return joined(*links, torch.full_like(self.class_ids, _MOST_COPIES), self._objects(*links))

    def _objects(self, distances: Tensor, partners: Tensor) -> Tensor:
        """Groups of many frames, which lie close beside the rest of their class and beside the other classes."""
        every, counts, is_link = torch.arange(len(partners)), sizes(self.class_ids), distances.isfinite()
        if is_link.any(1).sum() < _MOST_COPIES:
            return every
        rows, reach = is_link.nonzero()[:, 0], _OBJECT_SPREAD * self._within
        squares = (self.features[rows] - self.features[partners[is_link]]).square().sum(1)
        close = distances.masked_scatter(is_link, squares.masked_fill_(squares > reach, math.inf))
        firsts, (usual, most) = joined(close, partners, counts), (share * counts for share in _OBJECT_SHARES)
        frames, spreads = sizes(firsts), _spreads(self.features, firsts)
        is_object = (frames > _MOST_COPIES) & (frames <= usual.clamp_min(_OBJECT_FRAMES).minimum(most))
        rows = (is_object & (spreads <= reach) & (firsts == every)).nonzero()[:, 0]
        rivals = _squares(self.features[rows], self.features)
        rivals.masked_fill_(self.class_ids[rows, None] == self.class_ids, math.inf)
        rows = rows[spreads[rows] <= _OBJECT_RIVALS * rivals.kthvalue(_RIVAL_RANK).values]
        return torch.where(torch.isin(firsts, rows), firsts, every)

    def _beyond_a_burst(self, frames: Tensor) -> Tensor:
        """The distance to the nearest image of its class that no burst could reach; infinite in a small class."""
        found = torch.full((len(frames),), math.inf)
        for rows in self.class_ids.argsort(stable=True).split(self._columns.bincount().tolist()):
            if len(rows) > (rank := int(_BEYOND * _LARGEST_BURST * len(rows) / (1 / frames[rows]).sum())):
                found[rows] = _squares(self.features[rows], self.features[rows]).kthvalue(rank + 1).values
        return found

    @cached_property
    def _groups(self) -> Tensor:
        return self._copies(self._copy_ratios())

    @cached_property
    def _within(self) -> Tensor:
        """The mean squared distance between two images of a class."""
        freedom = max(len(self.class_ids) - len(self.class_ids.unique()), 1)
        return 2 * _off_centre(self.features, self._columns).sum() / freedom

    @cached_property
    def _shades(self) -> Tensor:
        return self.colours[:, SHADES].float()

    @cached_property
    def _columns(self) -> Tensor:
        columns: Tensor = self.class_ids.unique(return_inverse=True)[1]
        return columns

    def _copy_ratios(self, class_means: Tensor | None = None) -> Callable[[Tensor, Tensor], Tensor]:
        def to_next_class(values: Tensor, more: Tensor | None = None) -> Tensor:
            means = _means(values, self._columns)
            means = means if more is None else torch.cat([means, more])
            return _squares(values, means).scatter_(1, self._columns[:, None], math.inf).amin(1)

        spread = 2 * self.spread
        scales = to_next_class(self.features, class_means).clamp_max(spread), to_next_class(self._shades).clamp_max(1)
        return self._ratios(*scales, _COPY_RATIO, torch.full_like(scales[0], _COPY_SPREAD * spread))

    def _to_rivals(self, values: Tensor) -> Tensor:
        """With no other class, nothing is a burst."""
        some = slice(None, None, len(values) // _RIVALS + 1)
        rivals, ids, parts = values[some], self.class_ids[some], []
        for rows, own in zip(values.split(_CHUNK), self.class_ids.split(_CHUNK), strict=True):
            squares = _squares(rows, rivals).masked_fill_(own[:, None] == ids, math.inf)
            parts.append(squares.topk(min(_RIVAL_RANK, len(ids)), largest=False).values.nan_to_num(posinf=0).amax(1))
        return torch.cat(parts)

    def _ratios(
        self,
        of_features: Tensor,
        of_shades: Tensor,
        most_ratio: float,
        most_squares: Tensor,
        most_shades: Tensor | None = None,
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """The geometric mean of the two distances over their scales; infinite for a pair that is too far apart."""
        shades, by_features, by_shades = self._shades, (of_features + _TINY).rsqrt(), (of_shades + _TINY).rsqrt()

        def ratios(rows: Tensor, others: Tensor) -> Tensor:
            squares = _squares(self.features[rows], self.features[others])
            found = (_squares(shades[rows], shades[others]) + _TINY) * by_shades[rows, None] * by_shades[others]
            found = found if most_shades is None else found.minimum(most_shades[rows, None])
            found = (found * squares * by_features[rows, None] * by_features[others]).sqrt_()
            return found.masked_fill_((found > most_ratio) | (squares > most_squares[rows, None]), math.inf)

        return ratios

    def _links(self, ratios: Callable[[Tensor, Tensor], Tensor], kinds: Tensor, reach: int) -> tuple[Tensor, Tensor]:
        """Each image's closest partners among the `reach` images of its kind that came before it."""
        ordered, order = kinds.sort(stable=True)
        distances, partners = torch.full((len(order), _LINKS), math.inf), order.new_zeros(len(order), _LINKS)
        for start in range(0, len(order), _CHUNK):
            first = max(start - reach, int(torch.searchsorted(ordered, ordered[start])))
            rows, others = order[start : start + _CHUNK], order[first : start + _CHUNK]
            barred = (kinds[rows, None] != kinds[others]) | (rows[:, None] <= others)
            best = ratios(rows, others).masked_fill_(barred, math.inf).topk(min(_LINKS, len(others)), largest=False)
            width = best.values.shape[1]
            distances[rows, :width], partners[rows, :width] = best.values, others[best.indices]
        return distances, partners


def _means(values: Tensor, groups: Tensor) -> Tensor:
    counts = groups.bincount()
    return values.new_zeros(len(counts), values.shape[1]).index_add_(0, groups, values) / counts[:, None]


def _off_centre(values: Tensor, groups: Tensor) -> Tensor:
    """Each row's squared distance from its group's mean."""
    return (values - _means(values, groups)[groups]).square().sum(1)


def _spreads(values: Tensor, names: Tensor) -> Tensor:
    """For each row, the mean squared distance between two of its group."""
    _, groups, counts = names.unique(return_inverse=True, return_counts=True)
    spreads: Tensor = 2 * groups.bincount(_off_centre(values, groups)) / (counts - 1).clamp_min(1)
    return spreads[groups]


def _squares(left: Tensor, right: Tensor) -> Tensor:
    lengths = left.square().sum(1, keepdim=True) + right.square().sum(1)
    return torch.addmm(lengths, left, right.T, alpha=-2).clamp_min_(0)
