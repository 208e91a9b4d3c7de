"""Refuses a change that rests on what its sender saw, once that no longer holds. The one writer judges it."""

from streamalign.model.changes import KINDS, Change
from streamalign_server.errors import ConflictError
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.entries import Learn

_OF_CLASSES = {"rename", "merge", "delete", "unalias", "restore"}
_OF_SAMPLES = {"relabel", "erase", "retract", "correction", "merge", "delete", "restore"}
_OF_SETTINGS = {"settings", "relearn", "switch", "restore"}
# For each kind of change, the kinds that outdate what its sender saw.
_OUTDATED_BY = {
    "restore": KINDS.keys() - {"snapshot", "delete_snapshot"},
    **dict.fromkeys(("rename", "merge", "delete", "unalias"), _OF_CLASSES),
    **dict.fromkeys(("relabel", "erase", "retract"), _OF_SAMPLES),
    "mark": {*_OF_SAMPLES, "mark"},
    **dict.fromkeys(("settings", "relearn"), _OF_SETTINGS),
}


def check(checkpoint: Checkpoint, change: Change, if_version: int | None) -> None:
    latest = [(checkpoint.latest.get(kind, 0), kind) for kind in _OUTDATED_BY.get(change.kind, ())]
    if if_version is not None and latest and max(latest)[0] > if_version:
        version, kind = max(latest)
        raise ConflictError(
            f"the model has changed since version {if_version}: version {version} was a {kind!r} change. Look again",
            "stale",
        )
    for row, match in enumerate(
        change.matches(checkpoint.state) if isinstance(change, Learn) and change.only_new else ()
    ):
        if match.known:
            raise ConflictError(f"image {row} was given a label meanwhile", "already_labeled")
