"""Stored labels, judged again: each by a memory that leaves it out, and any batch of one mistake with it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.memory.ledger import Page
from streamalign.memory.plda import Plda
from streamalign.memory.solved import Memory
from streamalign.memory.strays import without_strays

_WRONG_LABEL_RATE = 0.1
_STRAY_ODDS = 20  # that a sample of a stray group belongs to the class that the group looks like
_LEAST_LOG_ODDS = math.log(0.5)  # that a label is wrong, for it to be listed
_CHUNK = 512


@dataclass(frozen=True)
class Suspect:
    row: int
    class_id: int | None  # the class that it looks like; None for a defect of no known class
    confidence: float


def suspects(rows: Page, memory: Memory) -> list[Suspect]:
    """Worst first, by the odds that the label is wrong."""
    classes, columns = len(memory.class_ids), torch.searchsorted(memory.class_ids, rows.class_ids)
    if classes < 2:
        return []
    plda, homes, likely = without_strays(rows, columns, memory)
    slip = math.log(_WRONG_LABEL_RATE / (1 - _WRONG_LABEL_RATE) / (classes - 1))

    def odds(scores: Tensor, at: Tensor) -> Tensor:
        """[n, C] log odds of each other class against the given one."""
        logits, each = memory.log_prior.add(scores[:, :classes], alpha=memory.calibration.scale), torch.arange(len(at))
        logits -= logits[each, columns[at], None] - slip
        logits[each, likely[at]] += math.log(_STRAY_ODDS) - slip
        logits[each, columns[at]] = -math.inf
        return logits

    def may_be_wrong(at: Tensor) -> Tensor:
        """Leaving a sample out costs thrice as much as scoring it, and few samples are close enough to need it."""
        points = plda.project(rows.features[at])
        most = odds(plda.scores(points), at).logsumexp(1) + memory.calibration.scale * _own_pull(
            points, homes[at], plda
        )
        return at[(most > _LEAST_LOG_ODDS) | (homes[at] >= classes)]

    def judge(at: Tensor) -> tuple[Tensor, ...]:
        logits = odds(plda.scores_left_out(plda.project(rows.features[at]), homes[at]), at)
        return at, logits.logsumexp(1), *logits.max(1)

    doubted = torch.cat([*map(may_be_wrong, torch.arange(len(rows)).split(_CHUNK))])
    found, wrong, best, suggested = map(torch.cat, zip(*map(judge, doubted.split(_CHUNK)), strict=True))
    worst = wrong.argsort(descending=True, stable=True)[: int((wrong > _LEAST_LOG_ODDS).sum())]
    parts = found, memory.class_ids[suggested], (best - wrong).exp() * wrong.sigmoid()
    return [*map(Suspect, *(each[worst].tolist() for each in parts))]


def _own_pull(points: Tensor, columns: Tensor, plda: Plda) -> Tensor:
    """About the most that samples add to their own classes' scores, through the mean and the covariance."""
    counts, squares = plda.counts[columns], (points - plda.means[columns]).square().sum(1)
    stretch = counts / (counts - 1).clamp_min(1)
    pull = 0.5 * squares * (stretch**2 / (1 - plda.leverage * stretch * squares).clamp_min(0.02) - 1)
    return torch.where(counts > 1, pull, math.inf)
