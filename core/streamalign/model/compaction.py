"""Frees what removed classes leave behind: a row in every table by class id. The others get new ids, in their order."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from streamalign.adaptation.records import Adaptation
from streamalign.adaptation.step import HEAD
from streamalign.memory.statistics import Statistics
from streamalign.model.methods import Method
from streamalign.model.state import State

T = TypeVar("T")
_FEWEST, _SHARE = 8, 1 / 8  # of all ids, that are unused before it is worth the work


def compacted(old: State, new: State, method: Method) -> State:
    """`new`, which a change has made of `old`. Whatever shares its class ids must not outlive this."""
    labels, unused = new.classes.labels, new.classes.labels.count(None)
    if unused <= old.classes.labels.count(None) or unused < max(_FEWEST, _SHARE * len(labels)):
        return new
    state = replace(new.finished(), audit=None)
    is_kept = torch.tensor([label is not None for label in labels])

    def keep(ids: Tensor) -> Tensor:
        is_kept[ids] = True
        return ids

    _with_ids(state, keep)  # an id that anything still names stays
    new_ids, ledger = is_kept.cumsum(0) - 1, state.ledger
    ledger = replace(
        ledger,
        settled=_statistics(ledger.settled, is_kept),
        total=_statistics(ledger.total, is_kept),
        anchor=ledger.anchor and _statistics(ledger.anchor, is_kept),
    )
    state = replace(
        _with_ids(replace(state, ledger=ledger), new_ids.__getitem__),
        classes=state.classes.only(is_kept.nonzero()[:, 0].tolist()),
        adaptation=state.adaptation and _adaptation(state.adaptation, is_kept),
    )
    return method.revise(state)


def _with_ids(record: T, change: Callable[[Tensor], Tensor]) -> T:
    """Changes every field named `class_id` or `class_ids`, however deep it lies."""
    if isinstance(record, tuple) and type(record) is tuple:  # not `Texts`, nor a named one
        return cast(T, tuple(_with_ids(each, change) for each in record))
    if not is_dataclass(record) or isinstance(record, type):
        return record
    new: dict[str, Any] = {each.name: _with_ids(getattr(record, each.name), change) for each in fields(record)}
    if "class_ids" in new:
        new["class_ids"] = change(new["class_ids"])
    if "class_id" in new:
        new["class_id"] = int(change(torch.tensor([new["class_id"]])))
    return replace(record, **new)


def _rows(table: Tensor, is_kept: Tensor) -> Tensor:
    """A table may lack the last classes, or have spare rows."""
    return table[is_kept[: len(table)].nonzero()[:, 0].to(table.device)]


def _statistics(old: Statistics, is_kept: Tensor) -> Statistics:
    seen, counts, means = (_rows(each, is_kept) for each in (old.seen, old.counts, old.means))
    return replace(
        old, seen=seen, counts=counts, means=means, colours=old.colours and _statistics(old.colours, is_kept)
    )


def _adaptation(old: Adaptation, is_kept: Tensor) -> Adaptation:
    weights, first, second = (
        each | {HEAD: _rows(each[HEAD], is_kept)} for each in (old.weights, old.first_moments, old.second_moments)
    )
    trained = tuple(count for count, stays in zip(old.trained, is_kept.tolist(), strict=False) if stays)
    return replace(old, weights=weights, first_moments=first, second_moments=second, trained=trained)
