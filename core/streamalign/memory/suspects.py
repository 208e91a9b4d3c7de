"""Stored labels, judged again by the current memory."""

from dataclasses import dataclass

import torch

from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory


@dataclass(frozen=True)
class Suspect:
    row: int
    class_id: int  # the class that it looks like
    confidence: float


def suspects(rows: Page, memory: Memory) -> list[Suspect]:
    """Worst first. Each sample is judged by a memory that leaves it out."""
    columns = torch.searchsorted(memory.class_ids, rows.class_ids)
    scores = memory.plda.scores_left_out(memory.plda.project(rows.features), columns)[:, :-1]
    logits = (memory.calibration.scale * scores + memory.log_prior).log_softmax(1)
    given, (best, suggested) = logits.gather(1, columns[:, None])[:, 0], logits.max(1)
    order = given.argsort(stable=True)
    worst = order[(suggested != columns)[order]]
    return [*map(Suspect, worst.tolist(), memory.class_ids[suggested[worst]].tolist(), best[worst].exp().tolist())]
