"""Everything that a model knows. This record is the checkpoint format."""

from dataclasses import dataclass, field, replace

from streamalign.adaptation.records import Adaptation, Audit, Sample
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Ledger
from streamalign.memory.sample_ids import SampleIds


@dataclass(frozen=True)
class State:
    classes: Classes
    ledger: Ledger
    version: int = 0
    serial: int = 0  # samples so far, including those taken back
    barrier: int = 0  # the last restore or delete, which a retract cannot cross
    correcting: tuple[int, ...] = ()  # versions in the retract window that replaced earlier samples
    sample_ids: SampleIds = field(default_factory=SampleIds)
    adaptation: Adaptation | None = None
    waiting: tuple[Sample, ...] = ()
    held_out: tuple[Sample, ...] = ()
    audit: Audit | None = None

    @property
    def samples(self) -> int:
        return int(self.ledger.total.seen.sum())

    def restored(self, saved: "State") -> "State":
        """A saved state as the next version."""
        return replace(saved, version=self.version + 1, barrier=self.version + 1)
