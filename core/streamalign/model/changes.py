"""The changes that correct a model, each with its effect. With `Learn`, these records are the log's format.

A new kind of change is a class here, and the route or `Learner` method that makes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from streamalign.config import Settings
from streamalign.errors import RefusedError
from streamalign.inspection.marked import Outline
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Ledger, Page
from streamalign.memory.names import Name, names_after_merge
from streamalign.memory.sample_ids import Known, among, key_of
from streamalign.memory.sources import SourcePage
from streamalign.memory.withheld import withholding
from streamalign.model.methods import Method
from streamalign.model.report import Report
from streamalign.model.state import Kept, State, Undone

KINDS: dict[str, type["Change"]] = {}
NO_MARKS = "marks show an inspection model where a defect lies, and this model has no `good` classes"
P = TypeVar("P", Page, SourcePage)


@dataclass(frozen=True)
class Change:
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, KINDS[kind] = kind, cls

    def apply(self, state: State, method: Method) -> tuple[State, Report]:
        """The state at the next version. `state` itself is left as it is."""
        new = replace(self.effect(state.finished(), method), version=state.version + 1)
        return new, Report(new.version, removed=state.samples - new.samples, warnings=self.warnings(state, new))

    def effect(self, state: State, method: Method) -> State:
        return state

    def warnings(self, old: State, new: State) -> tuple[str, ...]:
        return ()

    def takes_back(self, state: State) -> list[int]:
        """The keys of single samples whose evidence it removes, which needs their features."""
        return []


@dataclass(frozen=True)
class Rename(Change, kind="rename"):
    label: str
    to: str

    def effect(self, state: State, method: Method) -> State:
        return replace(state, classes=state.classes.renamed(state.classes.require(self.label), self.to))


@dataclass(frozen=True)
class Merge(Change, kind="merge"):
    label: str
    to: str

    def effect(self, state: State, method: Method) -> State:
        source, target = state.classes.require(self.label), state.classes.require(self.to)
        if source in (good := state.classes.good(method.config.good)) and target not in good:
            raise RefusedError(
                f"{self.label!r} is a class of good parts, and {self.to!r} one of defects; relabel the samples that "
                f"are defective, or if {self.to!r} is harmless, merge it into {self.label!r}"
            )

        def relabel(page: P) -> P:
            return replace(page, class_ids=page.class_ids.masked_fill(page.class_ids == source, target))

        state = replace(
            state,
            classes=state.classes.merged(source, target),
            ledger=state.ledger.edited(relabel, method.config.class_cap, state.ledger.settled.merged(source, target)),
            sample_ids=state.sample_ids.moved(source, target),
            names=names_after_merge(state.names, source, target),
            sources=state.sources.edited(relabel),
            adaptation=state.adaptation and method.trainer.merged(state.adaptation, source, target),
        )
        return method.revise(state.reclassed(lambda each: target if each.class_id == source else each.class_id))


@dataclass(frozen=True)
class Delete(Change, kind="delete"):
    label: str

    def effect(self, state: State, method: Method) -> State:
        id_ = state.classes.require(self.label)
        state = replace(
            state,
            ledger=replace(state.ledger, settled=state.ledger.settled.without(id_)),
            sample_ids=state.sample_ids.moved(id_, None),
            classes=state.classes.deleted(id_),
            names=names_after_merge(state.names, id_, None),
            barrier=state.version + 1,
        )
        return method.revise(
            _remove(state, lambda page: page.class_ids == id_, lambda each: each.class_id == id_, method)
        )


@dataclass(frozen=True)
class Retract(Change, kind="retract"):
    version: int

    def effect(self, state: State, method: Method) -> State:
        version, versions = self.version, state.ledger.column(lambda page: page.versions)
        if not 0 < version <= state.version:
            raise RefusedError(f"version {version} is not among the {state.version} applied before this one")
        if version < state.barrier:
            raise RefusedError(f"version {version} lies before the restore or delete at version {state.barrier}")
        if version in state.correcting:
            raise RefusedError(f"version {version} replaced earlier samples; relabel them instead")
        if state.ledger.settled.seen.any() and (not len(versions) or version < versions[0]):
            raise RefusedError(f"version {version} has left the retract window; restore a snapshot instead")
        if not (rows := versions == version).any():
            raise RefusedError(
                f"version {version} has no samples in the model: it is retracted already, or taught none"
            )
        keys = state.ledger.column(lambda page: page.keys)[rows].tolist()
        undone = state.undoing(Undone(version, version, state.version + 1, "retracted"))
        state = _withholding(state, [*state.known(keys).values()], method)
        state = replace(state, sample_ids=state.sample_ids.without(keys), undone=undone)
        return method.revise(_remove(state, lambda page: page.versions == version, lambda _: False, method))


@dataclass(frozen=True)
class Erase(Change, kind="erase"):
    sample_ids: tuple[str, ...]

    def effect(self, state: State, method: Method) -> State:
        known = [*filter(None, state.resolve(self.sample_ids))]
        return method.revise(self.unaudited(_withholding(state, known, method), method))

    def unaudited(self, state: State, method: Method) -> State:
        keys = self.takes_back(state)
        state, wanted = replace(state, sample_ids=state.sample_ids.without(keys)), set(keys)
        return _remove(state, lambda page: among(page.keys, keys), lambda each: each.key in wanted, method)

    def takes_back(self, state: State) -> list[int]:
        found = zip(self.sample_ids, state.resolve(self.sample_ids), strict=True)
        return [known.key if known else key_of(id_) for id_, known in found]

    @staticmethod
    def unknown(id_: str) -> str:
        return f"the sample id {id_!r} is not known"

    def warnings(self, old: State, new: State) -> tuple[str, ...]:
        found = dict(zip(self.sample_ids, old.resolve(self.sample_ids), strict=True))
        texts = [self.unknown(id_) for id_, known in found.items() if not known]
        if (too_old := len({*filter(None, found.values())}) - (old.samples - new.samples)) > 0:
            texts.append(
                f"{too_old} of these samples left the retract window and have no kept image, so their old evidence "
                "stays in the memory"
            )
        return tuple(texts)


@dataclass(frozen=True)
class Relabel(Change, kind="relabel"):
    """The samples keep their place in the stream, as if they had come with these labels."""

    sample_ids: tuple[str, ...]
    labels: tuple[str, ...]
    max_classes: int | None = None

    def effect(self, state: State, method: Method) -> State:
        keys = self.takes_back(state)
        present = state.ledger.find(keys)
        if absent := [each for each, key in zip(self.sample_ids, keys, strict=True) if key not in present]:
            raise RefusedError(
                f"the sample {absent[0]!r} is not in the retract window, and has no kept image; teach its image under "
                "the right label"
            )
        classes = state.classes.including(self.labels, self.max_classes)
        by_key = {key: classes.ids[label] for key, label in zip(keys, self.labels, strict=True)}
        moving = [each for each in state.known(keys).values() if each.class_id != by_key[each.key]]

        def relabel(page: P) -> P:
            if not (rows := among(page.keys, keys)).any():
                return page
            new = [by_key[key] for key in page.keys[rows].tolist()]
            return replace(page, class_ids=page.class_ids.masked_scatter(rows, torch.tensor(new)))

        # Format 1 kept no key with a sample that came without an id.
        serials, listed = state.ledger.column(lambda page: page.serials), state.ledger.column(lambda page: page.keys)
        keys_by_serial = dict(zip(*(each[among(listed, keys)].tolist() for each in (serials, listed)), strict=True))
        ledger, state = state.ledger.edited(relabel, method.config.class_cap), _withholding(state, moving, method)
        state = state.reclassed(lambda each: by_key.get(keys_by_serial.get(each.serial, each.key), each.class_id))
        classes, sample_ids = (
            _without_emptied(classes, state.names, state.ledger, ledger),
            state.sample_ids.relabeled(by_key),
        )
        sources = state.sources.edited(relabel)
        return method.revise(replace(state, classes=classes, ledger=ledger, sample_ids=sample_ids, sources=sources))

    def takes_back(self, state: State) -> list[int]:
        return Erase(self.sample_ids).takes_back(state)

    def warnings(self, old: State, new: State) -> tuple[str, ...]:
        return tuple(old.classes.warnings(self.labels))


@dataclass(frozen=True)
class Mark(Change, kind="mark"):
    sample_ids: tuple[str, ...]
    marks: tuple[str, ...]  # as `check_marks` gives them; they replace the samples' marks

    def effect(self, state: State, method: Method) -> State:
        if not method.config.good:
            raise RefusedError(NO_MARKS)
        found, good = state.resolve(self.sample_ids), state.classes.good(method.config.good)
        sources, new = state.sources.find([each.key for each in found if each]), dict[int, Outline]()
        for id_, known, text in zip(self.sample_ids, found, self.marks, strict=True):
            if not known:
                raise RefusedError(f"the sample id {id_!r} is not known; teach its image with the marks")
            if known.class_id in good and text not in ("", "[]"):
                raise RefusedError(f"the sample {id_!r} is a good part, which has no defect to mark; relabel it first")
            source, earlier = sources.get(known.key), state.marks.by_key.get(known.key, Outline(""))
            new[known.key] = earlier._replace(marks=text or "[]", crop=(source and source.image.crop) or earlier.crop)
        return replace(state, marks=state.marks.replaced(new))


@dataclass(frozen=True)
class Unalias(Change, kind="unalias"):
    label: str

    def effect(self, state: State, method: Method) -> State:
        return replace(state, classes=state.classes.unaliased(self.label, method.config.good))


@dataclass(frozen=True)
class Configure(Change, kind="settings"):
    settings: Settings

    def effect(self, state: State, method: Method) -> State:
        return replace(state, settings=state.settings | self.settings)


@dataclass(frozen=True)
class ResetAdapter(Change, kind="reset_adapter"):
    def effect(self, state: State, method: Method) -> State:
        if not state.adaptation:
            raise RefusedError("this model has no trained adapter")
        return replace(state, adaptation=None, audit=None, misses=0)


def _remove(
    state: State, rows: Callable[[Page | SourcePage], Tensor], goes: Callable[[Kept], bool], method: Method
) -> State:
    """A kept sample goes with its row. `goes` finds those that have outlived theirs."""
    serials = set(state.ledger.column(lambda page: page.serials[rows(page)]).tolist())
    ledger = state.ledger.edited(lambda page: page[~rows(page)], method.config.class_cap)
    state = state.reclassed(lambda each: None if each.serial in serials or goes(each) else each.class_id)
    classes = _without_emptied(state.classes, state.names, state.ledger, ledger)
    state = replace(state, classes=classes, ledger=ledger, sources=state.sources.edited(lambda page: page[~rows(page)]))
    if not state.marks.by_key:
        return state
    return replace(state, marks=state.marks.only({*state.known([*state.marks.by_key]), *state.gallery_keys}))


def _withholding(state: State, samples: Sequence[Known], method: Method) -> State:
    """These are about to lose their label."""
    return replace(state, withheld=withholding(state.withheld, samples, state.classes, method.config.sample_id_window))


def _without_emptied(classes: Classes, names: Sequence[Name], old: Ledger, new: Ledger) -> Classes:
    """A class that was added by name outlives its samples."""
    named = {each.class_id for each in names}
    for id_ in ((old.total.seen > 0) & (new.total.seen[: len(old.total.seen)] == 0)).nonzero()[:, 0].tolist():
        classes = classes if id_ in named else classes.deleted(id_)
    return classes
