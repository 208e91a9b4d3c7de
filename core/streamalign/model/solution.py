"""What answers at one version: solved from the state, and immutable."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from streamalign.adaptation.carry import Head
from streamalign.config import Settings
from streamalign.inspection.inspection import Inspection
from streamalign.memory.catalogue import Catalogue
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.memory.neighbours import Neighbours
from streamalign.memory.solved import Memory

Tensors = dict[str, Tensor]

ADAPTER = "adapter/"  # before the names of the adapter's weights, among the adapted view's tensors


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
    version: int
    classes: Classes
    memory: Memory
    weights: dict[str, float] = field(default_factory=dict)  # by view
    views: dict[str, Tensors] = field(default_factory=dict)  # of those that have a weight
    settings: Settings = field(default_factory=dict)
    pages: tuple[Page, ...] = ()  # the ledger's
    inspection: Inspection | None = None  # None without `good`
    mix: _Mix | None = None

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
    def labels(self) -> list[str]:
        """By column."""
        return [self.classes.label(id_) for id_ in self.memory.class_ids.tolist()]

    @cached_property
    def catalogue(self) -> Catalogue | None:
        judge = self.inspection.suspects if self.inspection and self.inspection.judged else None
        return Catalogue(self.pages, self.classes, self.memory, judge) if self.pages else None

    def recalls(self) -> tuple[Tensor | None, Tensor | None]:
        """By column: recent samples, each judged by a model that leaves it out, and those that got their label."""
        return (self.inspection and self.inspection.recalls()) or (self.memory.tested, self.memory.recalled)

    def memory_alone(self) -> "Solution":
        """With no other view weighed in, so that the frozen features are enough."""
        return replace(self, weights={"memory": self.memory.calibration.scale}, views={})
