"""Changes other than learning: taking samples back, and renaming, merging or deleting classes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.errors import RefusedError
from streamalign.memory.ledger import Page
from streamalign.model.state import Sample, State


def rename(state: State, label: str, to: str) -> State:
    return replace(state, classes=state.classes.renamed(state.classes.require(label), to))


def merge(state: State, label: str, to: str, cap: int) -> State:
    source, target = state.classes.require(label), state.classes.require(to)
    classes = state.classes.merged(source, target)

    def relabel(page: Page) -> Page:
        return replace(page, class_ids=page.class_ids.masked_fill(page.class_ids == source, target))

    def moved(samples: tuple[Sample, ...]) -> tuple[Sample, ...]:
        return tuple(replace(each, class_id=target) if each.class_id == source else each for each in samples)

    return replace(
        state,
        classes=classes,
        ledger=state.ledger.edited(relabel, cap, state.ledger.settled.merged(source, target)),
        sample_ids=state.sample_ids.moved(source, target),
        waiting=moved(state.waiting),
        held_out=moved(state.held_out),
    )


def delete(state: State, label: str, cap: int) -> State:
    id_ = state.classes.require(label)
    state = replace(
        state,
        ledger=replace(state.ledger, settled=state.ledger.settled.without(id_)),
        sample_ids=state.sample_ids.moved(id_, None),
        barrier=state.version + 1,
    )
    return _remove(state, lambda page: page.class_ids == id_, lambda sample: sample.class_id == id_, cap)


def retract(state: State, version: int, cap: int) -> State:
    if not 0 < version <= state.version:
        raise RefusedError(f"version {version} is not among the {state.version} applied before this one")
    if version < state.barrier:
        raise RefusedError(f"version {version} lies before the restore or delete at version {state.barrier}")
    if version in state.correcting:
        raise RefusedError(
            f"version {version} replaced earlier samples; send them again under the right labels instead"
        )
    versions = state.ledger.column(lambda page: page.versions)
    if state.ledger.settled.seen.any() and (not len(versions) or version < versions[0]):
        raise RefusedError(f"version {version} has left the retract window; restore a snapshot instead")
    rows = versions == version
    if not rows.any():
        raise RefusedError(f"version {version} has no samples in the model: it is retracted already, or taught none")
    serials = set(state.ledger.column(lambda page: page.serials)[rows].tolist())
    state = replace(
        state, sample_ids=state.sample_ids.without(state.ledger.column(lambda page: page.keys)[rows].tolist())
    )
    return _remove(state, lambda page: page.versions == version, lambda sample: sample.serial in serials, cap)


def erase(state: State, keys: Sequence[int], cap: int) -> State:
    wanted, among = torch.tensor(keys, dtype=torch.int64), set(keys)
    state = replace(state, sample_ids=state.sample_ids.without(keys))
    return _remove(state, lambda page: torch.isin(page.keys, wanted), lambda sample: sample.key in among, cap)


def _remove(state: State, rows: Callable[[Page], Tensor], goes: Callable[[Sample], bool], cap: int) -> State:
    """A class that is left with no samples goes too."""
    ledger, classes = state.ledger.edited(lambda page: page[~rows(page)], cap), state.classes
    for id_ in ((state.ledger.total.seen > 0) & (ledger.total.seen == 0)).nonzero()[:, 0].tolist():
        classes = classes.deleted(id_)
    waiting, held_out = (tuple(each for each in kept if not goes(each)) for kept in (state.waiting, state.held_out))
    return replace(state, classes=classes, ledger=ledger, waiting=waiting, held_out=held_out)
