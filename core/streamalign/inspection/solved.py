"""The solved patch view: a function of the kept images, their classes and their marks, whatever path led there."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.inspection import frames, runs, verdict
from streamalign.inspection.gallery import GalleryImage
from streamalign.inspection.oddness import peak
from streamalign.inspection.survey import References, Survey, framed
from streamalign.inspection.taught import Taught, Teaching, teach


@dataclass(frozen=True)
class LeftOut:
    """N kept images, each judged without its fold. A kind's only part cannot be, and is absent."""

    serials: Tensor
    class_ids: Tensor
    is_good: Tensor
    features: Tensor  # [N, d]
    scores: Tensor  # defect scores
    part_scores: Tensor  # the same without faults and stains, whose allowances are fixed; these set the threshold
    logits: Tensor  # [N, classes of defect]
    unfit: Tensor


@dataclass(frozen=True)
class PatchView:
    references: References
    taught: Taught | None
    left_out: LeftOut
    good_parts: int  # the good images, with near-copies counted once

    @classmethod
    def solve(cls, survey: Survey, images: Sequence[GalleryImage], said: Teaching, prior: Prior) -> "PatchView":
        """`images` are the survey's, then the good ones that came later, and then the defects."""
        readings, is_good = survey.read(images), torch.tensor([each.class_id in said.good for each in images])
        surveyed, good = len(survey.folds), int(is_good.sum())
        folds = torch.cat([survey.folds, torch.arange(good - surveyed) % runs.FOLDS])
        limits, (faults, stains) = framed(images, torch.cat([folds, torch.full((len(images) - good,), -1)]), good)
        miscounted = torch.stack([each.miscounted for each in readings])
        peaks = torch.stack([peak(each.heat, survey.layout.peak) for each in readings])
        taught, logits, unfit, rows = None, torch.zeros(len(images), 0), torch.zeros(len(images)), is_good
        if good < len(images):
            taught, judged = teach(survey, images, readings, folds, frames.is_faulty(faults), said, prior)
            unfit = verdict.unfit(peaks.maximum(miscounted), judged.known)
            peaks, logits, rows = judged.peaks, judged.logits, judged.is_judged
        serials, class_ids = torch.tensor([(each.serial, each.class_id) for each in images]).T.contiguous()
        features, scores = torch.stack([each.features for each in images]), peaks.maximum(miscounted)
        columns = (serials, class_ids, is_good, features, scores.maximum(faults).maximum(stains), scores, logits, unfit)
        left_out = LeftOut(*(each[rows] for each in columns))
        references = survey.references(readings[surveyed:good], limits)
        return cls(references, taught, left_out, len(survey.parts.unique()) + good - surveyed)

    def places(self, class_ids: Tensor) -> Tensor:
        """Each class's place among the kinds of defect, from 1, or 0."""
        kinds = self.taught.class_ids if self.taught else class_ids[:0]
        return (torch.searchsorted(kinds, class_ids) + 1) * torch.isin(class_ids, kinds)
