"""What answers at one version: solved from the state, and immutable."""

from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from streamalign.adaptation.adapters import Weights
from streamalign.adaptation.carry import Head
from streamalign.adaptation.records import Weighting
from streamalign.config import Settings
from streamalign.inspection.inspection import Inspection
from streamalign.memory.catalogue import Catalogue
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.memory.neighbours import Neighbours
from streamalign.memory.solved import Memory


@dataclass(frozen=True)
class Mix:
    """What is added to the memory's score. A part with no weight is absent."""

    weights: Weighting
    adapter: Weights
    head: Head | None
    neighbours: Neighbours | None = None


@dataclass(frozen=True)
class Solution:
    version: int
    classes: Classes
    memory: Memory
    mix: Mix | None  # None: the memory answers alone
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

    @property
    def weights(self) -> Weighting:
        return self.mix.weights if self.mix else Weighting(self.memory.calibration.scale)
