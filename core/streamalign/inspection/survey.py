"""The costly half of solving the patch view: what good parts look like, and each kept image as read without its fold.

It depends on the good images alone, so it is reused while only defects or a few good images arrive.
N images of P patches with W channels, R of them as places of C cells, G clusters, M measures of the frame.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from streamalign.encoder.pacing import pace
from streamalign.inspection import frames, oddness, runs
from streamalign.inspection.bank import Bank, factor
from streamalign.inspection.gallery import GalleryImage
from streamalign.inspection.mixing import spread
from streamalign.inspection.oddness import Layout, peak
from streamalign.inspection.verdict import FEWEST_GOOD
from streamalign.tensors import NEVER

_RARE = 448  # odd patches that join the bank as they are, since a centre would average them away
_RARE_DOUBT = 0.2  # of the usual peak, is what a match with one costs: it may be a flaw that was let through
_PLACES, _RARE_PLACES = 48, 16
_LATE_HEAT = -1.0  # above it, a patch of a good image that waits for the next bank joins this one
_COUNT_SHRINKAGE = 0.3
_MOST_PLACE_WEIGHT = 1.4  # a blown-out background never varies, until the light falls and noise shows there
_SHIFT = 2  # cells
_ALIGNED, _UNALIGNED, _PLACE_DOUBT = 0.3, 0.5, 3.0
_COUNT_DOUBT, _STEADY_COUNTS = 1.0, 0.1
_HUE_WEIGHT = 1.0  # against a cell's tokens
_LEAST_UNIT = 0.05  # of the usual distance
_TAIL_SHARE, _SHORTEST_TAIL = 0.05, 1.5


@dataclass(frozen=True)
class References:
    """The first of each tuple is the survey's, and the others are of good images that came since."""

    layout: Layout
    centres: tuple[Tensor, ...]  # [K, W] each
    places: tuple[Tensor, ...]  # [C, R, W + 2] each, in fp16; none unless the good parts are aligned
    place_weights: Tensor  # [C] lower where good parts differ more
    hue_weight: Tensor  # 0 while an image of formats 1 and 2 is among the places
    scales: Tensor  # see `oddness.heat`
    clusters: Tensor  # [G, W]
    whitening: Tensor  # [G, G]
    counts: Tensor  # [N, G]
    count_scale: Tensor
    most_plainest: Tensor  # see `oddness.relit`
    limits: Tensor | None  # [2, M]; None with too few measured frames


@dataclass(frozen=True)
class Reading:
    image: GalleryImage  # its codes stand for it under any label
    heat: Tensor  # [P] in standard scores of the good images' peaks
    counts: Tensor  # [G]
    miscounted: Tensor  # a standard score
    layout: Tensor
    candidates: int
    notes: dict[object, object] = field(default_factory=dict)  # what others have worked out from it

    @cached_property
    def oddest(self) -> tuple[Tensor, Tensor]:
        """The candidates' rows [Q] and patches [Q, W], the oddest first."""
        rows = self.heat.topk(self.candidates).indices
        return rows, self.image.patches(rows).half()


class Survey:
    """`earlier` only saves work. Images are read one at a time, so that each gets the same bits in any company."""

    def __init__(self, good: Sequence[GalleryImage], earlier: "Survey | None" = None) -> None:
        known = earlier._readings if earlier else {}
        layouts = [
            known[id(each.codes)].layout if id(each.codes) in known else runs.layout(each.grid()) for each in good
        ]
        self._good, self.usual_layout = good, torch.stack(layouts).mean(0)
        self.parts = runs.parts(torch.stack(layouts), self.usual_layout)
        self.folds = runs.folds(self.parts)
        self.layout = Layout(*Counter(each.shape for each in reversed(good)).most_common(1)[0][0])
        self.bank = Bank.fit(good, self.folds)
        self._hue_weight = torch.tensor(_HUE_WEIGHT * all(each.hues is not None for each in good))
        by_patch, cells, shares = zip(*map(self._first_look, good, self.folds.tolist()), strict=True)
        self._centres, by_patch = self._with_rare_patches(by_patch)
        self._places, by_cell, doubt = self._placed(cells)
        usual = by_cell.mean(0).clamp_min(oddness.LEAST_DISTANCE)
        self._place_weights = (2 * usual.mean() / (usual + usual.mean())).clamp_max(_MOST_PLACE_WEIGHT)
        by_cell = by_cell * self._place_weights
        of_patches, tail = _scale(by_patch, self.layout.peak)
        self._scales = torch.stack([of_patches, _scale(by_cell, 1, doubt, tail)[0]])
        self._most_plainest = torch.cat([oddness.plainest(each[None]) for each in by_patch]).max()
        counts, miscounted = self._counted(torch.stack(shares), tail)
        self._counts = counts
        self._readings: dict[int, Reading] = {}
        for at, each in enumerate(good):
            heat = self._heat(each, by_patch[at], by_cell[at])
            self._readings[id(each.codes)] = Reading(
                each, heat, counts[at], miscounted[at], layouts[at], self.layout.candidates
            )

    def is_of(self, good: Sequence[GalleryImage]) -> bool:
        """Not by serials, which come again after a restore."""
        return [id(each.codes) for each in good] == [id(each.codes) for each in self._good]

    def read(self, gallery: Sequence[GalleryImage]) -> list[Reading]:
        """`gallery` includes the survey's good images. Readings of others that have left it are dropped."""
        readings = [self._readings.get(id(each.codes)) or self._read(each) for each in gallery]
        self._readings = {id(each.image.codes): each for each in readings}
        return readings

    def references(self, late: Sequence[Reading], limits: Tensor | None) -> References:
        """With what these later good images show, so that each passes from now on."""
        odd = (each.heat.topk(min(int((each.heat > _LATE_HEAT).sum()), _RARE)).indices for each in late)
        centres = [each.image.patches(rows) for each, rows in zip(late, odd, strict=True)]
        places = [self._cells(each.image, each.image.grid()).transpose(0, 1).half() for each in late]
        return References(
            self.layout,
            (self._centres, *centres),
            () if self._places is None else (self._places.half(), *places),
            self._place_weights,
            self._hue_weight,
            self._scales,
            self.bank.clusters,
            self._whitening,
            torch.cat([self._counts, *(each.counts[None] for each in late)]),
            self._count_scale,
            self._most_plainest,
            limits,
        )

    def _cells(self, image: GalleryImage, grid: Tensor) -> Tensor:
        return oddness.cells(grid[None], self._hue_weight * image.hue_grid()[None], self.layout)

    def _first_look(self, image: GalleryImage, fold: int) -> tuple[Tensor, Tensor, Tensor]:
        patches = pace(image.patches())
        cells = self._cells(image, patches.unflatten(0, image.shape))[0].half()
        return oddness.distances(patches, self.bank.left_out[fold]), cells, oddness.shares(patches, self.bank.clusters)

    def _with_rare_patches(self, found: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The bank with the good patches that lie farthest from it, and each image's distances to that."""
        farthest = [each.topk(self.layout.candidates) for each in found]
        values = torch.stack([each.values for each in farthest])
        least = values.flatten().topk(min(_RARE, values.numel())).values[-1]
        rows = [each.indices[each.values >= least] for each in farthest]
        rare = torch.cat([image.patches(each) for image, each in zip(self._good, rows, strict=True)])[:_RARE]
        rare = rare * (1 - _RARE_DOUBT * peak(values, self.layout.peak).mean())
        folds = self.folds.repeat_interleave(torch.tensor([*map(len, rows)]))[:_RARE]
        others = [rare * (folds != fold)[:, None] for fold in range(runs.FOLDS)]
        closer = (
            torch.minimum(each, oddness.distances(pace(image.patches()), others[fold]))
            for image, each, fold in zip(self._good, found, self.folds.tolist(), strict=True)
        )
        return torch.cat([self.bank.centres, rare]), tuple(closer)

    def _placed(self, cells: Sequence[Tensor]) -> tuple[Tensor | None, Tensor, float]:
        """Good images to compare places with, each image's distances to those, and the doubt in such distances.

        Parts are aligned as far as a place predicts its cell better than a place nearby does.
        """

        def compared(rows: Tensor, shift: int = 0, **how: float) -> Tensor:
            places = torch.stack([cells[row] for row in rows.tolist()], dim=1).float()
            places = places.unflatten(0, self.layout.cells).roll((shift, shift), (0, 1)).flatten(0, 1)
            found = torch.zeros(len(cells), len(places))
            for fold in self.folds.unique():
                own = (self.folds == fold).nonzero()[:, 0]
                others = places * (self.folds[rows] != fold)[:, None]
                asked = pace(torch.stack([cells[row] for row in own.tolist()]).float())
                found[own] = oddness.misplaced(asked, others, **how)
            return found

        rows = torch.linspace(0, len(cells) - 1, min(_PLACES, len(cells))).round().long()
        found = compared(rows, loyalty=0)
        ratio = float(found.mean() / compared(rows, _SHIFT, loyalty=0).mean().clamp_min(1e-6))
        if ratio >= _UNALIGNED:
            return None, found, 0.0
        if len(cells) > len(rows):
            rare = found.amax(1).index_fill(0, rows, NEVER).topk(min(_RARE_PLACES, len(cells) - len(rows))).indices
            rows = torch.cat([rows, rare])
        doubt = _PLACE_DOUBT * max(ratio - _ALIGNED, 0) / (_UNALIGNED - _ALIGNED)
        return torch.stack([cells[row] for row in rows.tolist()], dim=1).float(), compared(rows), doubt

    def _counted(self, shares: Tensor, tail: float) -> tuple[Tensor, Tensor]:
        """The whitened shares, and their standard scores. They weigh less where good parts differ in their make-up."""
        found, plain = torch.zeros(len(shares)), torch.zeros(len(shares))
        for fold in self.folds.unique() if len(self.folds.unique()) > 1 else ():
            own, others = shares[self.folds == fold], shares[self.folds != fold]
            whitening = _whitening(others)
            found[self.folds == fold] = oddness.miscounted(own @ whitening, others @ whitening)
            plain[self.folds == fold] = oddness.miscounted(own, others)
        doubt = _COUNT_DOUBT + max(1, float(plain.median()) / _STEADY_COUNTS) ** 2
        self._whitening, self._count_scale = _whitening(shares), _standardizing(found, doubt, tail)
        return shares @ self._whitening, oddness.standard(found, self._count_scale)

    def _heat(self, image: GalleryImage, by_patch: Tensor, by_cell: Tensor | None) -> Tensor:
        placed = None if self._places is None or by_cell is None else by_cell[None]
        return oddness.heat(by_patch.view(1, *image.shape), placed, self._scales, self.layout)[0]

    def _read(self, image: GalleryImage) -> Reading:
        grid, by_cell = pace(image.grid()), None
        if self._places is not None:
            by_cell = oddness.misplaced(self._cells(image, grid), self._places)[0] * self._place_weights
        by_patch = oddness.distances(grid.flatten(0, 1), self._centres)
        heat, relit = self._heat(image, by_patch, by_cell), oddness.relit(by_patch[None], self._most_plainest)
        counts = oddness.shares(grid.flatten(0, 1), self.bank.clusters) @ self._whitening
        miscounted = oddness.standard(oddness.miscounted(counts[None], self._counts) / relit, self._count_scale)[0]
        return Reading(image, heat, counts, miscounted, runs.layout(grid), self.layout.candidates)


def framed(images: Sequence[GalleryImage], folds: Tensor, good: int) -> tuple[Tensor | None, Tensor]:
    """The limits that the first `good` images set, and by those of the other folds each one's worst fault and stain."""
    rows = torch.tensor([at for at, each in enumerate(images) if each.measures is not None], dtype=torch.int64)
    scores, is_good = torch.full((2, len(images)), NEVER), rows < good
    if is_good.sum() < FEWEST_GOOD:
        return None, scores
    measured = torch.stack([each.measures for each in images if each.measures is not None])
    for fold in folds[rows].unique():
        own = folds[rows] == fold
        if len(others := measured[is_good & ~own]):
            limits = frames.limits_of(others)
            scores[0, rows[own]] = frames.faults(measured[own], limits).amax(1)
            scores[1, rows[own]] = frames.stained(measured[own], limits)
    return frames.limits_of(measured[is_good]), scores


def _whitening(shares: Tensor) -> Tensor:
    inverse: Tensor = torch.linalg.inv(factor(shares, _COUNT_SHRINKAGE))
    return inverse.T.contiguous()


def _scale(
    found: Sequence[Tensor] | Tensor, count: int, doubt: float = 0, longest_tail: float = math.inf
) -> tuple[Tensor, float]:
    """A row of `oddness.heat`'s scales, and the tail of the good images' scores under it."""
    usual = torch.cat([oddness.background(each[None]) for each in found]).quantile(0.9)
    peaks = torch.cat([peak(oddness.levelled(each[None], usual), count) for each in found])
    scale = _standardizing(peaks, doubt, longest_tail)
    return torch.cat([scale, usual[None]]), max(_tail(oddness.standard(peaks, scale)), _SHORTEST_TAIL)


def _standardizing(values: Tensor, doubt: float, longest_tail: float) -> Tensor:
    """The usual value and the unit. A longer tail than the bank's would raise the threshold for the bank too."""
    unit = torch.maximum(spread(values), _LEAST_UNIT * values.mean())
    usual = values.mean() + doubt * unit
    return torch.stack([usual, unit.clamp_min(_tail(values - usual) / longest_tail)])


def _tail(values: Tensor) -> float:
    return float(peak(values, math.ceil(_TAIL_SHARE * len(values))))
