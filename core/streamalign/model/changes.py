"""The changes that correct a model, each with its effect. With `Learn`, these records are the log's format.

A new kind of change is a class here, and the route or `Learner` method that makes it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from streamalign.adaptation.records import Sample
from streamalign.errors import RefusedError
from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import key_of
from streamalign.model.methods import Method
from streamalign.model.report import Report
from streamalign.model.state import State

KINDS: dict[str, type["Change"]] = {}


@dataclass(frozen=True)
class Change:
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, KINDS[kind] = kind, cls

    def apply(self, state: State, method: Method) -> tuple[State, Report]:
        """The state at the next version. `state` itself is left as it is."""
        new = replace(self.effect(state, method), version=state.version + 1)
        return new, Report(new.version, removed=state.samples - new.samples, warnings=self.warnings(state, new))

    def effect(self, state: State, method: Method) -> State:
        return state

    def warnings(self, old: State, new: State) -> tuple[str, ...]:
        return ()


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

        def relabel(page: Page) -> Page:
            return replace(page, class_ids=page.class_ids.masked_fill(page.class_ids == source, target))

        def moved(samples: tuple[Sample, ...]) -> tuple[Sample, ...]:
            return tuple(replace(each, class_id=target) if each.class_id == source else each for each in samples)

        state = replace(
            state,
            classes=state.classes.merged(source, target),
            ledger=state.ledger.edited(relabel, method.config.class_cap, state.ledger.settled.merged(source, target)),
            sample_ids=state.sample_ids.moved(source, target),
            waiting=moved(state.waiting),
            held_out=moved(state.held_out),
        )
        return method.revise(state)


@dataclass(frozen=True)
class Delete(Change, kind="delete"):
    label: str

    def effect(self, state: State, method: Method) -> State:
        id_ = state.classes.require(self.label)
        state = replace(
            state,
            ledger=replace(state.ledger, settled=state.ledger.settled.without(id_)),
            sample_ids=state.sample_ids.moved(id_, None),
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
            raise RefusedError(
                f"version {version} replaced earlier samples; send them again under the right labels instead"
            )
        if state.ledger.settled.seen.any() and (not len(versions) or version < versions[0]):
            raise RefusedError(f"version {version} has left the retract window; restore a snapshot instead")
        if not (rows := versions == version).any():
            raise RefusedError(
                f"version {version} has no samples in the model: it is retracted already, or taught none"
            )
        serials = set(state.ledger.column(lambda page: page.serials)[rows].tolist())
        keys = state.ledger.column(lambda page: page.keys)[rows].tolist()
        state = replace(state, sample_ids=state.sample_ids.without(keys))
        return method.revise(
            _remove(state, lambda page: page.versions == version, lambda each: each.serial in serials, method)
        )


@dataclass(frozen=True)
class Erase(Change, kind="erase"):
    sample_ids: tuple[str, ...]

    def effect(self, state: State, method: Method) -> State:
        keys = [*map(key_of, self.sample_ids)]
        wanted, among = torch.tensor(keys, dtype=torch.int64), set(keys)
        state = replace(state, sample_ids=state.sample_ids.without(keys))
        return _remove(state, lambda page: torch.isin(page.keys, wanted), lambda each: each.key in among, method)

    def warnings(self, old: State, new: State) -> tuple[str, ...]:
        known = old.sample_ids.find([*map(key_of, self.sample_ids)])
        texts = [f"the sample id {each!r} is not known" for each in self.sample_ids if key_of(each) not in known]
        if too_old := len(known) - (old.samples - new.samples):
            texts.append(
                f"{too_old} of these samples left the retract window, so their old evidence stays in the memory"
            )
        return tuple(texts)


@dataclass(frozen=True)
class ResetAdapter(Change, kind="reset_adapter"):
    def effect(self, state: State, method: Method) -> State:
        if not state.adaptation:
            raise RefusedError("this model has no trained adapter")
        return replace(state, adaptation=None, audit=None)


def _remove(state: State, rows: Callable[[Page], Tensor], goes: Callable[[Sample], bool], method: Method) -> State:
    """A class that is left with no samples goes too."""
    ledger, classes = state.ledger.edited(lambda page: page[~rows(page)], method.config.class_cap), state.classes
    for id_ in ((state.ledger.total.seen > 0) & (ledger.total.seen == 0)).nonzero()[:, 0].tolist():
        classes = classes.deleted(id_)
    waiting, held_out = (tuple(each for each in kept if not goes(each)) for kept in (state.waiting, state.held_out))
    return replace(state, classes=classes, ledger=ledger, waiting=waiting, held_out=held_out)
