"""What answers at one version: solved from the state, and immutable."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from streamalign.adaptation.carry import Head
from streamalign.config import Settings
from streamalign.inspection.inspection import Inspection
from streamalign.memory.catalogue import Catalogue
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.memory.neighbours import Neighbours
from streamalign.memory.precision import Precision, Thresholds, Tree
from streamalign.memory.solved import Memory
from streamalign.tensors import grown

Tensors = dict[str, Tensor]

ADAPTER = "adapter/"  # before the names of the adapter's weights, among the adapted view's tensors
_CONFUSIONS = 3
_FEWEST_PHOTOS, _ENOUGH_RECALL = 5, 0.8


def tensors_of(record: object) -> Tensors:
    return {name: value for name, value in vars(record).items() if value is not None}


@dataclass(frozen=True)
class _Mix:
    """How formats 1 and 2 held the views."""

    weights: dict[str, float]
    adapter: Tensors
    head: Head | None
    neighbours: Neighbours | None = None


@dataclass(frozen=True)
class Solution:
    """Its columns are the memory's, and after them the classes that have only a name."""

    version: int
    classes: Classes
    memory: Memory
    weights: dict[str, float] = field(default_factory=dict)  # by view
    views: dict[str, Tensors] = field(default_factory=dict)  # of those that have a weight
    settings: Settings = field(default_factory=dict)
    pages: tuple[Page, ...] = ()  # the ledger's
    inspection: Inspection | None = field(default=None, metadata={"stored_as": "inspected"})  # None without `good`
    named: tuple[int, ...] = ()  # the ids of the classes that have a name and no sample
    waiting_names: int = 0  # such classes that have no column, since the bundle cannot read text
    precision: Precision | None = None
    answers: Tensor | None = None  # [K, 2] the class ids of samples that were left out, and of the answers to them
    leniency: float = 0.0  # the audit's
    mix: _Mix | None = None
    earlier_inspection: object = field(default=None, metadata={"stored_as": "inspection"})  # format 2's, not served

    def __post_init__(self) -> None:
        if self.weights:
            return
        mix, views = self.mix, dict[str, Tensors]()
        if mix and mix.head:
            views["adapted"] = tensors_of(mix.head) | {ADAPTER + name: each for name, each in mix.adapter.items()}
        if mix and mix.neighbours:
            views["neighbours"] = tensors_of(mix.neighbours)
        alone = {"memory": self.memory.calibration.scale, "adapted": 0.0, "neighbours": 0.0}
        vars(self).update(weights=mix.weights if mix else alone, views=views, mix=None)

    @cached_property
    def class_ids(self) -> Tensor:
        """By column."""
        return torch.cat([self.memory.class_ids, torch.tensor(self.named, dtype=torch.int64)])

    @cached_property
    def labels(self) -> list[str]:
        """By column."""
        return [self.classes.label(id_) for id_ in self.class_ids.tolist()]

    @property
    def seen(self) -> Tensor:
        """By column: the samples learned."""
        return grown(self.memory.seen, len(self.labels))

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.labels)

    @cached_property
    def catalogue(self) -> Catalogue | None:
        judge = self.inspection.suspects if self.inspection and self.inspection.judged else None
        return Catalogue(self.pages, self.classes, self.memory, judge) if self.pages else None

    def thresholds(self, target_precision: float) -> Thresholds:
        if not self.precision or not self.labels:
            return Thresholds(torch.full(self.tree.levels.shape, math.inf), 0.0)
        shares = grown(self.memory.log_prior.exp(), len(self.labels)) * (1 - len(self.named) / len(self.labels))
        # Images of a small class that no sample speaks for tend to get a neighbour's label, so they count as wrong.
        is_large = grown(self.memory.plda.counts.round(), len(self.labels)) >= _FEWEST_PHOTOS
        vouched = float(shares[is_large | torch.isin(self.class_ids, self.precision.tested)].sum())
        return self.precision.thresholds(target_precision / max(vouched, 0.5), self.tree, self.class_ids, shares)

    def coverage(self, target_precision: float) -> float | None:
        """The share of left-out samples that got a sure label. None for an inspection model."""
        return None if self.inspection else self.thresholds(target_precision).coverage

    def recalls(self) -> tuple[Tensor | None, Tensor | None]:
        """By column: recent samples, each judged by a model that leaves it out, and those that got their label."""
        if found := self.inspection and self.inspection.recalls():
            return found
        if self.answers is None:
            return (None, None) if self.named else (self.memory.tested, self.memory.recalled)
        own, given, count = *self.answers.T, len(self.classes.labels)
        tested, recalled = (each.bincount(minlength=count)[self.class_ids] for each in (own, own[own == given]))
        return tested, recalled

    def confusions(self) -> list[list[tuple[str, int]]]:
        """By column: the wrong labels that its left-out samples got most often, and how often."""
        if self.inspection and (judged := self.inspection.judged):
            labels = [*self.labels, self.inspection.unnamed_label]
            pairs = [(labels[own], labels[given]) for own, given in zip(judged.columns, judged.answers, strict=True)]
        else:
            ids = [] if self.answers is None else self.answers.tolist()
            pairs = [(self.classes.label(own), self.classes.label(given)) for own, given in ids]
        found: dict[str, list[tuple[str, int]]] = {label: [] for label in self.labels}
        for (own, given), count in Counter((own, given) for own, given in pairs if own != given).most_common():
            found[own].append((given, count))
        return [each[:_CONFUSIONS] for each in found.values()]

    def needs_photos(self) -> list[bool]:
        """By column: it has few samples, or they are all near-copies of one, or the model often misses it."""
        tested, recalled = self.recalls()
        few = self.seen < _FEWEST_PHOTOS
        if tested is None or recalled is None:
            return few.tolist()
        is_listed = torch.isin(
            self.class_ids, torch.cat([self.class_ids[:0], *(page.class_ids for page in self.pages)])
        )
        return (few | ((tested == 0) & is_listed) | (recalled < _ENOUGH_RECALL * tested)).tolist()

    def only(self, *views: str) -> "Solution":
        """With no other view weighed in. Without the adapted view, the frozen features and the colours are enough."""
        weights = {name: weight for name, weight in self.weights.items() if name in views}
        if not self.weights["memory"] or [name for name, weight in weights.items() if weight] == ["memory"]:
            weights["memory"] = self.memory.calibration.scale
        kept = {name: each for name, each in self.views.items() if name in views}
        return replace(self, weights=weights, views=kept, named=self.named if "text" in views else (), precision=None)
