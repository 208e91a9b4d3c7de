"""The threshold, from the left-out scores of good images, and class logits that agree with it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from streamalign.memory.classes import Classes
from streamalign.tensors import NEVER

FEWEST_GOOD = 20
_TAIL_SHARE = 0.2
UNNAMED = "defect"  # the label of a reject that no taught kind fits
UNJUDGED = "unjudged"  # in place of a good label, while there is no threshold
SLOPE = 2.0  # the log odds of a good part, for each unit of score below the threshold
_FIT = 0.4  # a taught kind names a reject whose match with it is this share of its oddness
_TIE = 1e-4  # so that rounding never hides which side of the threshold a score is on
_UNSEEN = -1e3  # the logit of a defect that has no kept image


def unnamed_label(classes: Classes, good: Sequence[str]) -> str:
    """Never a name of good parts, under which a reject would be shipped, or taught as good."""
    label = UNNAMED
    while (having := classes.including([label])).ids[label] in having.good(good):
        label = f"unnamed {label}"
    return label


def needed_samples(rate: float) -> int:
    """With fewer good images, none would be rejected at this rate, and the threshold is extrapolated."""
    return max(FEWEST_GOOD, math.ceil(round(1 / rate, 6)))


def threshold(good_scores: Tensor, rate: float) -> float | None:
    """A later good part exceeds the k-th highest of n scores with a chance of k / (n + 1).

    Beyond the highest, the tail is taken to be exponential.
    """
    if (count := len(good_scores)) < FEWEST_GOOD:
        return None
    scores, place = good_scores.sort(descending=True).values, rate * (count + 1)
    if place >= 1:
        return float(scores.quantile(1 - min((place - 1) / (count - 1), 1)))
    tail = int(_TAIL_SHARE * count)
    return float(scores[0] - (scores[:tail] - scores[tail]).mean() * math.log(place))


def with_kinds(logits: Tensor, kind_logits: Tensor, places: Tensor, is_good: Tensor) -> Tensor:
    """The memory's logits [N, C] for good classes, and the patch view's [N, D] for defects at their `places`."""
    unseen = torch.full_like(logits[:, :1], _UNSEEN)
    padded = torch.cat([unseen, kind_logits], dim=1) if kind_logits.shape[1] else unseen
    return torch.where(is_good, logits, padded[:, places])


def unfit(odd: Tensor, known: Tensor) -> Tensor:
    """The log odds that no taught kind names a part."""
    return _FIT * odd.clamp_min(0) - known


def agreeing(logits: Tensor, is_good: Tensor, is_unnamed: Tensor, margins: Tensor, unfit: Tensor) -> Tensor:
    """Probabilities [N, C] whose highest is a good class exactly where the score is not above the threshold.

    `logits` rank the good classes among themselves, and the defects among themselves. One column `is_unnamed`.
    """

    def relative(values: Tensor, mask: Tensor) -> Tensor:
        masked = torch.where(mask, values, NEVER)
        return masked - masked.amax(1, keepdim=True)

    defects = relative(logits, ~is_good).where(logits > _UNSEEN / 2, NEVER)
    defects = relative(torch.where(is_unnamed, torch.maximum(defects, unfit[:, None]), defects), ~is_good)
    lead = SLOPE * margins + torch.where(margins < 0, -_TIE, _TIE)
    return torch.where(is_good, relative(logits, is_good) + lead[:, None], defects).softmax(1)
