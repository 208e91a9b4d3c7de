"""What an inspection model adds to a solution: the patch view with its threshold, and how it judges its own images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamalign.config import LearningConfig
from streamalign.inspection import regions, verdict
from streamalign.inspection.regions import DefectRegion
from streamalign.inspection.solved import PatchView
from streamalign.marks import WHOLE
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.suspects import Suspect
from streamalign.tensors import NEVER, grown

_MOST_BLAME = 3.0  # the highest score that one image adds to its batch
_BLAMELESS = 4  # usual images that each batch is taken to have, so that a small one says little


@dataclass(frozen=True)
class Judged:
    """N kept images, and the answers of a model that left each out."""

    serials: Tensor
    columns: Tensor  # of their labels
    scores: Tensor
    answers: Tensor  # columns
    confidences: Tensor
    defects: Tensor  # the answers if all were rejected


@dataclass(frozen=True)
class Inspection:
    """Its columns are the memory's, and then one for rejects that no taught kind fits, unless a class has that name."""

    is_good: Tensor  # [C] by column
    unnamed: int  # that column
    good: tuple[str, ...]  # the labels under which a part is good
    good_samples: int  # that are kept
    needed_samples: int
    warnings: tuple[str, ...]
    view: PatchView | None = None  # None without a good image
    kinds: tuple[str, ...] = ()  # the labels of the view's
    threshold: float | None = None
    judged: Judged | None = None  # None without a threshold
    unnamed_label: str = verdict.UNNAMED

    @classmethod
    def of(cls, view: PatchView | None, classes: Classes, memory: Memory, config: LearningConfig) -> "Inspection":
        ids, columns = classes.good(config.good), memory.class_ids.tolist()
        is_good = torch.tensor([each in ids for each in columns], dtype=torch.bool)
        good = (*map(classes.label, sorted(ids)), *(name for name in config.good if name not in classes.ids))
        label = verdict.unnamed_label(classes, config.good)
        named = None if label in classes.aliases else classes.ids.get(label)
        unnamed = columns.index(named) if named in columns else len(columns)
        rate, scores = (
            config.false_reject_rate,
            view.left_out.part_scores[view.left_out.is_good] if view else torch.zeros(0),
        )
        advice = _advice(len(scores), view.good_parts if view else 0, good, rate)
        found = cls(
            is_good, unnamed, good, len(scores), verdict.needed_samples(rate), advice, view, unnamed_label=label
        )
        if not view or (threshold := verdict.threshold(scores, rate)) is None:
            return found
        kinds = (*map(classes.label, view.taught.class_ids.tolist()), *view.taught.labels) if view.taught else ()
        return replace(found, kinds=kinds, threshold=threshold, judged=found._judged(view, memory, threshold))

    def regions(
        self,
        label: str,
        score: float,
        heat: NDArray[Any],
        kinds: NDArray[Any],
        faults: list[float],
        config: LearningConfig,
    ) -> tuple[DefectRegion, ...]:
        """Of a part that is rejected as `label`, the worst first. What is wrong with all of it covers the frame."""
        assert self.view
        threshold, frame = self.threshold or 0, config.region or WHOLE
        labels, hottest = [*self.kinds, self.unnamed_label], float(np.max(heat))
        found = regions.of_patches(heat, kinds, labels, threshold, config.min_defect_area, frame)
        if not found and hottest > threshold / 2:  # it is the counts or a colour, and one place stands out
            level = regions.NEAR_THE_PEAK * hottest
            found = regions.of_patches(heat, kinds, labels, level, config.min_defect_area, frame)[:1]
            found = [replace(each, score=score) for each in found]
        if found and found[0].label not in (self.view.taught.labels if self.view.taught else ()):
            found[0] = replace(found[0], label=label)
        if whole := regions.of_the_frame(faults[1:], threshold, frame):
            return (replace(whole, score=score),)
        return tuple(found) or (DefectRegion(frame, regions.area_of(frame), score, label),)

    def recalls(self) -> tuple[Tensor, Tensor] | None:
        """By column: the images that were judged, and those that got their label."""
        if not (judged := self.judged):
            return None
        right, classes = judged.columns[judged.answers == judged.columns], len(self.is_good)
        return judged.columns.bincount(minlength=classes), right.bincount(minlength=classes)

    def suspects(self, rows: Page, memory: Memory) -> list[Suspect]:
        """Good labels on parts that look defective come first, the worst leading, since they hide like defects.

        Mistakes come in batches, so such a part's score takes on its batch's mean. Other labels that the model would
        not give follow, the faintest first. They come later because a model misses many a true defect.
        """
        if not (judged := self.judged) or self.threshold is None:
            return []
        found, listed = torch.searchsorted(rows.serials, judged.serials), torch.isin(judged.serials, rows.serials)
        is_good = self.is_good[judged.columns] & listed
        batches = rows.versions[found.clamp_max(len(rows) - 1)].unique(return_inverse=True)[1]
        sums = batches.bincount(judged.scores.clamp_max(_MOST_BLAME) * is_good)
        margins = judged.scores + (sums / (batches.bincount(is_good.float()) + _BLAMELESS))[batches] - self.threshold
        hides = is_good & (margins > 0)
        first, rest = hides.nonzero()[:, 0], (listed & ~hides & (judged.answers != judged.columns)).nonzero()[:, 0]
        order = torch.cat([first[margins[first].argsort(descending=True)], rest[judged.scores[rest].argsort()]])
        columns = torch.where(hides, judged.defects, judged.answers)[order].tolist()
        confidences = torch.where(hides, (verdict.SLOPE * margins).sigmoid(), judged.confidences)[order].tolist()
        ids = [*memory.class_ids.tolist(), None]
        return [*map(Suspect, found[order].tolist(), [ids[column] for column in columns], confidences)]

    def _judged(self, view: PatchView, memory: Memory, threshold: float) -> Judged:
        rows, count = view.left_out, len(self.is_good) + 1
        columns, is_good = torch.searchsorted(memory.class_ids, rows.class_ids), grown(self.is_good, count)
        densities = memory.calibration.scale * memory.plda.scores_left_out(memory.plda.project(rows.features), columns)
        logits = verdict.with_kinds(densities, rows.logits, grown(view.places(memory.class_ids), count), is_good)
        logits, is_unnamed = logits + grown(memory.log_prior, count, NEVER), torch.arange(count) == self.unnamed
        confidences, answers = verdict.agreeing(logits, is_good, is_unnamed, threshold - rows.scores, rows.unfit).max(1)
        defects = verdict.agreeing(logits, is_good, is_unnamed, torch.full_like(rows.scores, -1), rows.unfit).argmax(1)
        return Judged(rows.serials, columns, rows.scores, answers, confidences, defects)


def _advice(count: int, parts: int, good: tuple[str, ...], rate: float) -> tuple[str, ...]:
    needed = verdict.needed_samples(rate)
    if count < verdict.FEWEST_GOOD:
        labels = " or ".join(map(repr, good))
        return (f"too few good images for a verdict: {count} of {verdict.FEWEST_GOOD}; teach more under {labels}",)
    if count < needed:
        return (
            f"too few good images for a false_reject_rate of {rate:g}: the model keeps {count} and the rate needs "
            f"{needed}, so the threshold is extrapolated; teach more, or raise the rate",
        )
    if parts < needed:
        return (
            f"too few good parts for a false_reject_rate of {rate:g}: the {count} good images are near-copies of about "
            f"{parts} parts and the rate needs {needed}, so more may be rejected; teach other good parts",
        )
    return ()
