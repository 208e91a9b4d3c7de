"""Solves a ledger at its anchor, once, and brings the result up to date with the late rows."""

from dataclasses import replace

import torch

from streamalign.bundle import Prior
from streamalign.config import LearningConfig
from streamalign.memory.ledger import Ledger
from streamalign.memory.neighbours import MOST_VOTERS, Neighbours
from streamalign.memory.solved import Memory, log_shares
from streamalign.memory.statistics import Statistics


class Solver:
    """It remembers its last anchor, which saves work and changes no result."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._last: tuple[Statistics, str, Memory] | None = None
        self._neighbours: Neighbours | None = None

    def memory(self, ledger: Ledger, config: LearningConfig) -> Memory:
        memory = self._at_anchor(ledger, config)
        if not ledger.late:
            return memory
        assert ledger.anchor
        seen, plda = ledger.total.seen[memory.class_ids], memory.plda
        moved = (seen != memory.seen).nonzero()[:, 0]
        ids = memory.class_ids[moved]
        (then, old), (now, new) = (
            (each.counts[ids, None].float(), plda.project(each.means[ids].float()))
            for each in (ledger.anchor, ledger.total)
        )
        kept = plda.counts[moved, None]  # less than `then` by what near-copies do not count
        counts = kept + now - then
        means = (now * new - then * old + kept * plda.means[moved]) / counts
        plda = replace(
            plda, counts=plda.counts.index_copy(0, moved, counts[:, 0]), means=plda.means.index_copy(0, moved, means)
        )
        return replace(memory, seen=seen, log_prior=log_shares(seen, config), plda=plda)

    def neighbours(self, ledger: Ledger, config: LearningConfig) -> Neighbours:
        memory, (anchored, late) = self._at_anchor(ledger, config), ledger.at_anchor()
        if not self._neighbours:
            rows = anchored.latest(MOST_VOTERS)
            self._neighbours = Neighbours.of(rows.features, rows.class_ids, memory.plda, memory.class_ids)
        if not late:
            return self._neighbours
        return self._neighbours.joined(
            memory.plda.project(late.features), torch.searchsorted(memory.class_ids, late.class_ids)
        )

    def _at_anchor(self, ledger: Ledger, config: LearningConfig) -> Memory:
        anchor = ledger.anchor or ledger.total
        if not (self._last and self._last[0] is anchor and self._last[1] == config.class_prior):
            memory = Memory.solve(ledger.at_anchor()[0], self._prior, config)
            self._last, self._neighbours = (anchor, config.class_prior, memory), None
        return self._last[2]
