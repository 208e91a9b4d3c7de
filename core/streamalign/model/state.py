"""Everything that a model knows. This record is the checkpoint format."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

from streamalign.adaptation.records import Adaptation, Audit, Sample
from streamalign.config import Settings
from streamalign.inspection.gallery import GalleryImage
from streamalign.inspection.marked import Marked
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Ledger
from streamalign.memory.names import Name
from streamalign.memory.sample_ids import Known, SampleIds, given_id, key_of, no_keys
from streamalign.memory.sources import Sources

Kept = Sample | GalleryImage
K = TypeVar("K", Sample, GalleryImage)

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
    gallery: tuple[GalleryImage, ...] = ()  # an inspection model's, oldest first
    surveyed: int = 0  # its good images from this serial on wait for the next bank
    marks: Marked = field(default_factory=Marked)
    sources: Sources = field(default_factory=Sources)
    withheld: Tensor = field(default_factory=no_keys)  # see memory/withheld.py
    names: tuple[Name, ...] = ()  # of the classes that were added by name
    misses: int = 0  # audits in a row that gave the adapter no weight
    auditing: Future[Audit] | None = field(default=None, metadata={"stored": False})

    def finished(self) -> "State":
        """With the result of an audit that runs on another thread. Until then `audit` only says when it began."""
        return replace(self, audit=self.auditing.result(), auditing=None) if self.auditing else self

    @property
    def samples(self) -> int:
        return int(self.ledger.total.seen.sum())

    @property
    def gallery_keys(self) -> set[int]:
        return {each.key for each in self.gallery}

    def restored(self, saved: "State") -> "State":
        """A saved state as the next version. The corrections of both hold."""
        version = self.version + 1
        undone = saved.undoing(Undone(saved.version + 1, self.version, version, "restored"))
        withheld = torch.cat([saved.withheld[~torch.isin(saved.withheld, self.withheld)], self.withheld])
        return replace(saved, version=version, barrier=version, undone=undone, withheld=withheld)

    def reclassed(self, class_of: Callable[[Kept], int | None]) -> "State":
        """Give each kept image this class id, or drop it for None."""

        def edited(kept: tuple[K, ...]) -> tuple[K, ...]:
            pairs = ((each, id_) for each in kept if (id_ := class_of(each)) is not None)
            return tuple(each if id_ == each.class_id else replace(each, class_id=id_) for each, id_ in pairs)

        waiting, held_out, rehearsed = map(edited, (self.waiting, self.held_out, self.rehearsed))
        return replace(self, waiting=waiting, held_out=held_out, rehearsed=rehearsed, gallery=edited(self.gallery))

    def undoing(self, span: Undone) -> tuple[Undone, ...]:
        return (*self.undone, span)[-_MOST_UNDONE:]

    def known(self, keys: Sequence[int]) -> dict[int, Known]:
        """By key. A sample with neither an id nor a file is known while the ledger or the sources have it."""
        found = {each.key: each for each in self.sample_ids.of_keys(keys).rows()}
        if len(self.sample_ids.keys) >= self.samples:
            return found
        others = {key: each.class_id for key, each in self.sources.find(keys).items()} | self.ledger.find(keys)
        return {key: Known(key, class_id) for key, class_id in others.items()} | found

    def resolve(self, ids: Sequence[str]) -> list[Known | None]:
        known = self.known([*map(key_of, ids)])
        return [known.get(key_of(id_), each) for id_, each in zip(ids, self.sample_ids.resolve(ids), strict=True)]

    def id_of(self, key: int) -> str:
        """As its caller spelled it, where that is still known."""
        for page in self.ledger.pages:
            if (rows := page.keys == key).any():
                return page.ids[int(rows.nonzero()[0])]
        return source.id if (source := self.sources.find([key]).get(key)) else given_id(key)
