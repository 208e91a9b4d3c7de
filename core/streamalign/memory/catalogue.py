"""The samples in the retract window, for people to look through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.memory.classes import Classes
from streamalign.memory.copies import Likeness, sizes
from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import key_of
from streamalign.memory.solved import Memory
from streamalign.memory.suspects import Suspect, suspects


@dataclass(frozen=True)
class Listed:
    id: str
    label: str
    version: int
    time: float | None
    name: str | None
    suggestion: str | None = None
    confidence: float | None = None
    group: int | None = None  # of near-copies


@dataclass(frozen=True)
class Example:
    """A learned sample, and its cosine to an image in the memory's basis."""

    id: str
    label: str
    similarity: float
    name: str | None = None


class Catalogue:
    """`pages` must hold at least one sample. A `judge` finds the suspects in place of the memory."""

    def __init__(
        self,
        pages: Sequence[Page],
        classes: Classes,
        memory: Memory,
        judge: Callable[[Page, Memory], list[Suspect]] | None = None,
    ) -> None:
        self._judge = judge or suspects
        self.rows, self._classes, self._memory = Page.join(pages), classes, memory

    def select(
        self, label: str | None, version: int | None, suspect: bool, part: slice, duplicates: bool = False
    ) -> tuple[list[Listed], int]:
        """A part of the matching samples, the newest or the most suspect first, and how many match."""
        matches = torch.ones(len(self.rows), dtype=torch.bool)
        if label is not None:
            matches &= self.rows.class_ids == self._classes.ids.get(label, -1)
        if version is not None:
            matches &= self.rows.versions == version
        doubts = self._suspects if suspect else {}
        order = torch.tensor(list(doubts), dtype=torch.int64) if suspect else torch.arange(len(matches)).flip(0)
        if duplicates:
            order = order[self._groups[order] > 0]
            order = order[self._groups[order].argsort(stable=True)]
        found = order[matches[order]]
        listed = [(row, self._listed(row, doubts.get(row))) for row in found[part].tolist()]
        return [replace(each, group=int(self._groups[row])) if duplicates else each for row, each in listed], len(found)

    def digest(self, sample_id: str) -> int | None:
        found = self.rows.digests[self.rows.keys == key_of(sample_id)]
        return int(found[-1]) if len(found) else None

    def nearest(self, features: Tensor, count: int) -> list[tuple[Example, ...]]:
        cosines = functional.normalize(self._memory.plda.project(features)) @ self._directions.T
        similarities, rows = (each.tolist() for each in cosines.clamp(-1, 1).topk(min(count, len(self.rows))))
        return [
            tuple(
                Example(self.rows.ids[row], self._label(row), cosine, self.rows.names[row] or None)
                for row, cosine in zip(*near, strict=True)
            )
            for near in zip(rows, similarities, strict=True)
        ]

    def _listed(self, row: int, doubt: Suspect | None) -> Listed:
        page = self.rows
        suggestion = self._classes.label(doubt.class_id) if doubt and doubt.class_id is not None else None
        time, name = float(page.times[row]) or None, page.names[row] or None
        return Listed(
            page.ids[row],
            self._label(row),
            int(page.versions[row]),
            time,
            name,
            suggestion,
            doubt.confidence if doubt else None,
        )

    def _label(self, row: int) -> str:
        return self._classes.label(int(self.rows.class_ids[row]))

    @cached_property
    def _suspects(self) -> dict[int, Suspect]:
        return {each.row: each for each in self._judge(self.rows, self._memory)}

    @cached_property
    def _groups(self) -> Tensor:
        """For each sample, the number of its group of near-copies, from 1 for the newest group; 0 without one."""
        rows = self.rows
        firsts = Likeness(rows.features, rows.colours, rows.class_ids, self._memory.spread).duplicates()
        has_copies = sizes(firsts) > 1
        return torch.zeros_like(firsts).masked_scatter(
            has_copies, (-firsts[has_copies]).unique(return_inverse=True)[1] + 1
        )

    @cached_property
    def _directions(self) -> Tensor:
        return functional.normalize(self._memory.plda.project(self.rows.features))
