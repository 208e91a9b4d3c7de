"""Everything that a model knows. This record is the checkpoint format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from streamalign.adaptation.records import Adaptation, Audit, Sample
from streamalign.config import Settings
from streamalign.inspection.gallery import Specimen
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Ledger
from streamalign.memory.sample_ids import SampleIds, is_given, key_of

Kept = Sample | Specimen
K = TypeVar("K", Sample, Specimen)

_MOST_UNDONE = 10_000


@dataclass(frozen=True)
class Undone:
    """Versions `first` to `last`, which version `by` took back."""

    first: int
    last: int
    by: int
    how: str  # "retracted" or "restored"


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
    rehearsed: tuple[Sample, ...] = ()  # trained on, and kept for more steps
    audit: Audit | None = None
    settings: Settings = field(default_factory=dict)  # changed since the model was made
    undone: tuple[Undone, ...] = ()
    gallery: tuple[Specimen, ...] = ()  # an inspection model's, oldest first
    surveyed: int = 0  # its good images from this serial on wait for the next bank

    @property
    def samples(self) -> int:
        return int(self.ledger.total.seen.sum())

    def restored(self, saved: "State") -> "State":
        """A saved state as the next version."""
        version = self.version + 1
        undone = saved.undoing(Undone(saved.version + 1, self.version, version, "restored"))
        return replace(saved, version=version, barrier=version, undone=undone)

    def reclassed(self, class_of: Callable[[Kept], int | None]) -> "State":
        """Give each kept image this class id, or drop it for None."""

        def edited(kept: tuple[K, ...]) -> tuple[K, ...]:
            pairs = ((each, id_) for each in kept if (id_ := class_of(each)) is not None)
            return tuple(each if id_ == each.class_id else replace(each, class_id=id_) for each, id_ in pairs)

        waiting, held_out, rehearsed = map(edited, (self.waiting, self.held_out, self.rehearsed))
        return replace(self, waiting=waiting, held_out=held_out, rehearsed=rehearsed, gallery=edited(self.gallery))

    def undoing(self, span: Undone) -> tuple[Undone, ...]:
        return (*self.undone, span)[-_MOST_UNDONE:]

    def find(self, sample_ids: Sequence[str]) -> dict[int, int]:
        """Class ids by key. An id that the model gave is known while its sample is in the ledger."""
        given = [key_of(each) for each in sample_ids if is_given(each)]
        return self.sample_ids.find([*map(key_of, sample_ids)]) | (self.ledger.find(given) if given else {})
