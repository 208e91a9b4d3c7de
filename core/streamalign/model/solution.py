"""What answers at one version: solved from the state, and immutable."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from streamalign.config import Settings
from streamalign.inspection.inspection import Inspection
from streamalign.memory.catalogue import Catalogue
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Solution:
    version: int
    classes: Classes
    memory: Memory
    weights: dict[str, float]  # by view
    views: dict[str, Tensors]  # of those that have a weight
    settings: Settings = field(default_factory=dict)
    pages: tuple[Page, ...] = ()  # the ledger's
    inspection: Inspection | None = None  # None without `good`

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
