"""Stored labels, judged again: each by a memory that leaves it out, and any group of one mistake with it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.memory.copies import sizes
from streamalign.memory.ledger import Page
from streamalign.memory.plda import Plda
from streamalign.memory.solved import Memory
from streamalign.memory.strays import Sorting

_WRONG_LABEL_RATE = 0.1
_STRAY_ODDS = 20  # that a sample of a stray batch belongs to the class that the batch looks like
_ALIKE_ODDS = 0.3  # the same, where the group was picked for looking so
_LEAST_LOG_ODDS = math.log(0.5)  # that a label is wrong, for it to be listed
_ALIKE_SHARE, _FEWEST_ALIKE = 0.2, 3  # of a class; fewer look like a similar class by nature
_CHUNK, _ROUNDS = 512, 3


@dataclass(frozen=True)
class Suspect:
    row: int
    class_id: int | None  # the class that it looks like; None for a defect of no known class
    confidence: float


def suspects(rows: Page, memory: Memory) -> list[Suspect]:
    """Worst first, by the odds that the label is wrong. Near-copies stand or fall together."""
    if memory.copied is None or not len(memory.copied):
        return _suspects(rows, memory)
    copies, firsts = torch.searchsorted(rows.serials, memory.copied).T
    groups = torch.arange(len(rows)).index_copy(0, copies, firsts)
    is_first = groups == torch.arange(len(rows))
    features = rows.features.index_add(0, firsts, rows.features[copies]) / sizes(groups)[:, None]
    extra = torch.searchsorted(memory.class_ids, rows.class_ids[copies]).bincount(minlength=len(memory.seen))
    found = _suspects(replace(rows, features=features)[is_first], replace(memory, seen=memory.seen - extra))
    places = is_first.nonzero()[:, 0]
    return [replace(each, row=row) for each in found for row in (groups == places[each.row]).nonzero()[:, 0].tolist()]


def _suspects(rows: Page, memory: Memory) -> list[Suspect]:
    classes, columns = len(memory.class_ids), torch.searchsorted(memory.class_ids, rows.class_ids)
    if classes < 2:
        return []

    def against_the_label(scores: Tensor, at: Tensor) -> Tensor:
        """[n, C] how much better each other class explains the samples `at`, as logits."""
        logits = memory.log_prior.add(scores[:, :classes], alpha=memory.calibration.scale)
        return logits.sub_(logits.gather(1, columns[at, None])).scatter_(1, columns[at, None], -math.inf)

    def may_look_wrong(at: Tensor) -> Tensor:
        """Leaving a sample out costs thrice as much as scoring it, and few samples are close enough to need it."""
        points, homes = sorting.plda.project(rows.features[at]), sorting.homes[at]
        lead = against_the_label(sorting.plda.scores(points), at).amax(1)
        return at[(lead + memory.calibration.scale * _own_pull(points, homes, sorting.plda) > 0) | (homes >= classes)]

    def left_out(at: Tensor) -> Tensor:
        plda = sorting.plda
        parts = (
            plda.scores_left_out(plda.project(rows.features[each]), sorting.homes[each]) for each in at.split(_CHUNK)
        )
        return against_the_label(torch.cat([*parts]), at)

    sorting = Sorting.by_batch(rows, columns, memory)
    doubted = torch.cat([*map(may_look_wrong, torch.arange(len(rows)).split(_CHUNK))])
    logits, by_batch = left_out(doubted), sorting.homes[doubted] >= classes
    # A mistake that was shuffled in shows as many samples of one class that look like the same other.
    for _ in range(_ROUNDS):
        (lead, rivals), before = logits.max(1), sorting.homes
        keys = torch.where((lead > 0) & (before[doubted] < classes), columns[doubted] * classes + rivals, -1)
        _, groups, counts = keys.unique(return_inverse=True, return_counts=True)
        fewest = (_ALIKE_SHARE * memory.seen[columns[doubted]]).clamp_min(_FEWEST_ALIKE)
        if (alike := (keys >= 0) & (counts[groups] >= fewest)).any():
            sorting = sorting.refined(doubted[alike], keys[alike])
        if not (again := torch.isin(columns[doubted], columns[sorting.homes != before])).any():
            break
        logits[again] = left_out(doubted[again])

    slip = math.log(_WRONG_LABEL_RATE / (1 - _WRONG_LABEL_RATE) / (classes - 1))
    odds = torch.where(by_batch, math.log(_STRAY_ODDS), math.log(_ALIKE_ODDS)).clamp_min(slip) - slip
    logits.add_(slip).scatter_add_(1, sorting.likely[doubted, None], odds[:, None])
    wrong, (best, suggested) = logits.logsumexp(1), logits.max(1)
    worst = wrong.argsort(descending=True, stable=True)[: int((wrong > _LEAST_LOG_ODDS).sum())]
    parts = doubted, memory.class_ids[suggested], (best - wrong).exp() * wrong.sigmoid()
    return [*map(Suspect, *(each[worst].tolist() for each in parts))]


def _own_pull(points: Tensor, columns: Tensor, plda: Plda) -> Tensor:
    """About the most that samples add to their own classes' scores, through the mean and the covariance."""
    counts, squares = plda.counts[columns], (points - plda.means[columns]).square().sum(1)
    stretch = counts / (counts - 1).clamp_min(1)
    pull = 0.5 * squares * (stretch**2 / (1 - plda.leverage * stretch * squares).clamp_min(0.02) - 1)
    return torch.where(counts > 1, pull, math.inf)
