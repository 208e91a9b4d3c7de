"""What an inspection model adds to a solution: the patch view with its threshold, and how it judges its own images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.config import LearningConfig
from streamalign.inspection import verdict
from streamalign.inspection.gallery import Specimen
from streamalign.inspection.inspector import Inspector
from streamalign.inspection.solved import LeftOut, PatchView
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.suspects import Suspect
from streamalign.tensors import NEVER

_MOST_BLAME = 3.0  # the highest score that one image adds to its batch
_BLAMELESS = 4  # usual images that each batch is taken to have, so that a small one says little


@dataclass(frozen=True)
class Judged:
    """N kept images, and the answers of a model that left each out."""

    serials: Tensor
    columns: Tensor  # of their labels
    scores: Tensor
    answers: Tensor  # columns; −1 for a reject by a model that has no class of defect
    confidences: Tensor
    defects: Tensor  # the answers if all were rejected


@dataclass(frozen=True)
class Inspection:
    is_good: Tensor  # [C] by column
    good_samples: int  # that are kept
    needed_samples: int
    warnings: tuple[str, ...]
    view: PatchView | None = None  # None without a good image
    threshold: float | None = None
    judged: Judged | None = None  # None without a threshold

    @classmethod
    def of(
        cls, view: PatchView | None, late: Sequence[Specimen], is_good: Tensor, memory: Memory, config: LearningConfig
    ) -> "Inspection":
        """`late` are good images that the view has not taken in yet."""
        rate, scores = config.false_reject_rate, view.left_out.scores[view.left_out.is_good] if view else torch.zeros(0)
        count, needed = len(scores) + len(late), verdict.needed_samples(rate)
        advice = _advice(count, view.good_parts + len(late) if view else 0, config)
        if not view or (threshold := verdict.threshold(scores, rate)) is None:
            return cls(is_good, count, needed, advice, view)
        return cls(is_good, count, needed, advice, view, threshold, _judged(view, late, is_good, memory, threshold))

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


def _judged(view: PatchView, late: Sequence[Specimen], is_good: Tensor, memory: Memory, threshold: float) -> Judged:
    rows = view.left_out.joined(_scored(view, late)) if late else view.left_out
    columns = torch.searchsorted(memory.class_ids, rows.class_ids)
    densities = memory.plda.scores_left_out(memory.plda.project(rows.features), columns)[:, :-1]
    logits = verdict.with_kinds(
        memory.calibration.scale * densities, rows.logits, view.places(memory.class_ids), is_good
    )
    shares = verdict.agreeing(logits + memory.log_prior, is_good, threshold - rows.scores)
    confidences, answers = torch.cat([1 - shares.sum(1, keepdim=True), shares], dim=1).max(1)
    defects = torch.where(is_good.all(), -1, (logits + memory.log_prior).masked_fill(is_good, NEVER).argmax(1))
    return Judged(rows.serials, columns, rows.scores, answers - 1, confidences, defects)


def _scored(view: PatchView, late: Sequence[Specimen]) -> LeftOut:
    side, features = math.isqrt(len(late[0].codes)), torch.stack([each.features for each in late])
    patches = torch.stack([each.patches() for each in late]).unflatten(1, (side, side))
    scores, _, logits = Inspector(view, side, None, int)(patches, features)
    serials, class_ids = torch.tensor([(each.serial, each.class_id) for each in late]).T
    return LeftOut(serials, class_ids, torch.ones(len(late), dtype=torch.bool), features, scores, logits)


def _advice(count: int, parts: int, config: LearningConfig) -> tuple[str, ...]:
    rate, needed = config.false_reject_rate, verdict.needed_samples(config.false_reject_rate)
    if count < verdict.FEWEST_GOOD:
        labels = " or ".join(map(repr, config.good))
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
