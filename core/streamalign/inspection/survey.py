"""The costly half of solving the patch view: the bank, and each kept image as a bank without it reads it.

It depends on the good images alone, so it is reused while only defects or a few good images arrive.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.encoder.pacing import pace
from streamalign.inspection import runs
from streamalign.inspection.bank import Bank, counted, oddness
from streamalign.inspection.gallery import Specimen

CANDIDATE_SHARE = 1 / 6  # of an image's patches: the oddest, among which a known defect is looked for


@dataclass(frozen=True)
class Reading:
    """An image's Q candidates, the oddest first."""

    codes: Tensor  # the specimen's, which stand for it under any label
    oddness: Tensor  # [Q]
    patches: Tensor  # [Q, W]
    by_place: Tensor  # [P] the oddness of all its patches
    layout: Tensor


class Survey:
    """`earlier` only saves work. Images are read one at a time, so that each gets the same bits in any company."""

    def __init__(self, good: Sequence[Specimen], earlier: "Survey | None" = None) -> None:
        known = earlier._readings if earlier else {}
        layouts = [
            known[id(each.codes)].layout if id(each.codes) in known else runs.layout(each.patches()) for each in good
        ]
        self._good, self.usual_layout = good, torch.stack(layouts).mean(0)
        self.parts = runs.parts(torch.stack(layouts), self.usual_layout)
        self.folds = runs.folds(self.parts)
        self.bank = Bank.fit(good, self.folds)
        self._readings: dict[int, Reading] = {
            id(each.codes): _read(each, self.bank.left_out[fold])
            for each, fold in zip(good, self.folds.tolist(), strict=True)
        }

    def is_of(self, good: Sequence[Specimen]) -> bool:
        """Not by serials, which come again after a restore."""
        return [id(each.codes) for each in good] == [id(each.codes) for each in self._good]

    def read(self, gallery: Sequence[Specimen]) -> list[Reading]:
        """`gallery` includes the survey's good images. Readings of others that have left it are dropped."""
        known, centres = self._readings, self.bank.centres
        readings = [known.get(id(each.codes)) or _read(each, centres) for each in gallery]
        self._readings = {id(each.codes): each for each in readings}
        return readings


def _read(specimen: Specimen, centres: Tensor) -> Reading:
    patches = pace(specimen.patches())
    by_place = oddness(patches, centres)
    values, rows = by_place.topk(counted(CANDIDATE_SHARE, len(patches)))
    return Reading(specimen.codes, values, patches[rows], by_place, runs.layout(patches))
