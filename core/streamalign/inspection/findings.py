"""Where a taught image shows its defects: in each of its marks, or without marks somewhere among its oddest patches.

J patches of W channels.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamalign.images import Region
from streamalign.inspection.marked import Outline
from streamalign.inspection.survey import Reading
from streamalign.marks import WHOLE, connected, marks_in
from streamalign.tensors import NEVER, grown

PATCHES = 48
_ODD, _FEWEST, _MOST = 1.0, 2, 16  # without marks, a defect is as many patches as are this odd, within these bounds
_COVERED = 0.3  # of what a mark covers of its fullest patch
_MOST_IN_AN_IMAGE, _SOUND_PATCHES = 16, 24


@dataclass(frozen=True)
class Finding:
    label: str | None  # None for the image's own
    heat: Tensor  # [J] descending, and NEVER where there are fewer patches
    patches: Tensor  # [J, W]
    size: int  # how many of them show the defect
    is_marked: bool


class Findings(NamedTuple):
    shown: list[Finding]
    sound: Tensor  # the oddest patches that lie clear of all marks, which look like defects and are none
    sound_heat: Tensor


def findings(reading: Reading, outline: Outline | None, region: Region | None) -> Findings:
    if outline not in reading.notes:
        reading.notes.clear()
        reading.notes[outline] = (outline and _marked(reading, outline, region)) or _unmarked(reading)
    return cast(Findings, reading.notes[outline])


def _unmarked(reading: Reading) -> Findings:
    rows, patches = reading.oddest
    size = min(max(int((reading.heat > _ODD).sum()), _FEWEST), _MOST, max(1, len(rows) // 6))
    return Findings([_finding(reading, None, rows, size, False)], patches[:0].float(), reading.heat[:0])


def _marked(reading: Reading, outline: Outline, region: Region | None) -> Findings | None:
    """None if no mark lies in what the model sees. Each piece of a mask is a finding."""
    shape, found = reading.image.shape, []
    touched = np.zeros(shape, bool)
    for mark in marks_in(outline.marks):
        cover = mark.cover(*shape, outline.crop or region or WHOLE)
        pieces, count = connected(cover > 0)
        touched |= cover > 0
        for piece in (cover * (pieces == number) for number in range(1, min(count, _MOST_IN_AN_IMAGE) + 1)):
            rows = torch.from_numpy(np.flatnonzero(piece >= _COVERED * piece.max()))
            rows = rows[reading.heat[rows].argsort(descending=True, stable=True)]
            found.append(_finding(reading, mark.label, rows, max(1, min(len(rows), PATCHES) // 2), True))
    near = functional.max_pool2d(torch.from_numpy(touched)[None].float(), 3, 1, 1).flatten() > 0
    clear = reading.oddest[0][~near[reading.oddest[0]]][:_SOUND_PATCHES]
    return Findings(found[:_MOST_IN_AN_IMAGE], reading.image.patches(clear), reading.heat[clear]) if found else None


def _finding(reading: Reading, label: str | None, rows: Tensor, size: int, is_marked: bool) -> Finding:
    heat, patches = reading.heat[rows[:PATCHES]], reading.image.patches(rows[:PATCHES])
    return Finding(label, grown(heat, PATCHES, NEVER), grown(patches, PATCHES).half(), size, is_marked)
