"""What answers at one version: solved from the state, immutable, and small enough to send to replicas."""

from dataclasses import dataclass
from functools import cached_property

from streamalign.adaptation.adapters import Weights
from streamalign.adaptation.carry import Head
from streamalign.adaptation.records import Weighting
from streamalign.memory.classes import Classes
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

    @cached_property
    def labels(self) -> list[str]:
        """By column."""
        return [self.classes.label(id_) for id_ in self.memory.class_ids.tolist()]

    @property
    def weights(self) -> Weighting:
        return self.mix.weights if self.mix else Weighting(self.memory.calibration.scale)
