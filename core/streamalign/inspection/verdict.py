"""The threshold, from the left-out scores of good images, and class logits that agree with it."""

import math

import torch
from torch import Tensor

from streamalign.tensors import NEVER

FEWEST_GOOD = 20
_TAIL_SHARE = 0.2
SLOPE = 2.0  # the log odds of a good part, for each unit of score below the threshold
_UNSEEN = -1e3  # the logit of a defect that has no kept image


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


def agreeing(logits: Tensor, is_good: Tensor, margins: Tensor) -> Tensor:
    """Probabilities [N, C] whose highest is a good class exactly where the margin under the threshold is positive.

    `logits` rank the good classes among themselves, and the defects among themselves. With no class of defect, the
    chance of one is what the probabilities leave to 1.
    """
    of_good, of_defects = (torch.where(mask, logits, NEVER) for mask in (is_good, ~is_good))
    worst = of_defects.amax(1, keepdim=True)
    good = of_good - of_good.amax(1, keepdim=True) + SLOPE * margins[:, None]
    relative = torch.where(is_good, good, of_defects - worst.clamp_min(NEVER / 2))
    nameless = torch.where(worst > NEVER / 2, NEVER, 0.0)
    return torch.cat([relative, nameless], dim=1).softmax(1)[:, :-1]
