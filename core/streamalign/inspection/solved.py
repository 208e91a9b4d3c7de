"""The solved patch view: a function of the kept images and their classes, whatever path led there.

N images, D kinds of defect, P patches of W channels, d features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.inspection import runs
from streamalign.inspection.bank import peak
from streamalign.inspection.gallery import Specimen
from streamalign.inspection.kinds import Examples, Kinds
from streamalign.inspection.mixing import Mixing, defect_score, spread
from streamalign.inspection.survey import Reading, Survey


@dataclass(frozen=True)
class Taught:
    """What finds the kinds of defect. The directions and offsets give standard scores of the good images."""

    class_ids: Tensor  # [D]
    among_patches: Tensor  # [W, D]
    of_whole_images: Tensor  # [d, D]
    offsets: Tensor  # [D, 2]
    stretch: Tensor  # [D, 2] from those to one unit for all kinds, in which they compete for the label
    mixing: Mixing


@dataclass(frozen=True)
class LeftOut:
    """The kept images, each judged without its fold. A kind's only part cannot be, and is absent."""

    serials: Tensor  # [N]
    class_ids: Tensor  # [N]
    is_good: Tensor  # [N]
    features: Tensor  # [N, d]
    scores: Tensor  # [N] defect scores
    logits: Tensor  # [N, D] among the kinds of defect

    def joined(self, other: "LeftOut") -> "LeftOut":
        return LeftOut(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class PatchView:
    centres: Tensor
    usual_oddness: float
    oddness_spread: float
    glare: Tensor  # [P] how much odder than the rest each place is on good parts, as their edges are
    taught: Taught | None
    left_out: LeftOut
    good_parts: int  # the good images, with near-copies counted once

    @classmethod
    def solve(cls, survey: Survey, good: Sequence[Specimen], defects: Sequence[Specimen], prior: Prior) -> "PatchView":
        """`survey` is of the images `good`."""
        gallery, count = [*good, *defects], len(good[0].codes)
        readings, is_good = survey.read(gallery), torch.arange(len(gallery)) < len(good)
        serials, class_ids = torch.tensor([(each.serial, each.class_id) for each in gallery]).T.contiguous()
        oddness = torch.stack([each.oddness for each in readings])
        peaks, features = peak(oddness, count), torch.stack([each.features for each in gallery])
        usual, unit = peaks[is_good].mean(), spread(peaks[is_good])
        taught, scores, logits = None, (peaks - usual) / unit, torch.zeros(len(gallery), 0)
        rows = is_good
        if defects:
            kind_ids, kinds = class_ids.masked_fill(is_good, -1).unique(return_inverse=True)
            examples = Examples(kinds, oddness, torch.stack([each.patches for each in readings]), features, count)
            taught, scores, logits, rows = _taught(survey, readings[len(good) :], examples, scores, kind_ids, prior)
        left_out = LeftOut(*(each[rows] for each in (serials, class_ids, is_good, features, scores, logits)))
        by_place = torch.stack([each.by_place for each in readings[: len(good)]]).mean(0)
        glare, parts = (by_place - by_place.mean()) / unit, len(survey.parts.unique())
        return cls(survey.bank.centres, float(usual), float(unit), glare, taught, left_out, parts)

    def places(self, class_ids: Tensor) -> Tensor:
        """Each class's place among the kinds of defect, from 1, or 0."""
        kinds = self.taught.class_ids if self.taught else class_ids[:0]
        return (torch.searchsorted(kinds, class_ids) + 1) * torch.isin(class_ids, kinds)


def _taught(
    survey: Survey, defects: Sequence[Reading], examples: Examples, odd: Tensor, kind_ids: Tensor, prior: Prior
) -> tuple[Taught, Tensor, Tensor, Tensor]:
    """With it come the left-out scores and logits, and the rows for which those mean something.

    Good images are left out apart from defects, so that they meet the directions that later good parts will.
    """
    kinds, good = examples.kinds, examples.kinds == 0
    layouts = torch.stack([each.layout for each in defects])
    # In the order of kinds, so that each kind's parts go to different folds.
    firsts, parts = runs.parts(layouts, survey.usual_layout).unique(return_inverse=True)
    places = kinds[~good][firsts].argsort(stable=True).argsort()
    folds = torch.cat([survey.folds, runs.FOLDS + places[parts] % runs.FOLDS])
    finder, matches = Kinds(examples, survey.bank.precision, prior), torch.zeros(len(kinds), len(kind_ids) - 1, 2)
    weights = torch.cat([torch.zeros(len(survey.folds)), 1 / parts.bincount()[parts]])
    for fold in folds.unique():
        out = folds == fold
        matches[out] = finder.left_out(out)
        weights[out] *= torch.isin(kinds[out], kinds[~out])  # a kind's only part says nothing of its direction
    usual, units = matches[good].mean(0), spread(matches[good])
    matches, stretch = (matches - usual) / units, units / units.mean(0)
    mixing = Mixing.fit(odd, matches, stretch, kinds, weights, len(firsts))
    among_patches, of_whole_images = finder.directions(kinds >= 0)
    taught = Taught(
        kind_ids[1:], among_patches / units[:, 0], of_whole_images / units[:, 1], -usual / units, stretch, mixing
    )
    known = (matches @ mixing.finding).amax(1) + mixing.offset
    scores = defect_score(odd, known, torch.tensor(mixing.trust))
    return taught, scores, matches * stretch @ mixing.naming, good | (weights > 0)
