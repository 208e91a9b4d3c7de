"""Applies a change to a checkpoint: the core changes the state, and the snapshots are kept here."""

from dataclasses import replace

from streamalign import storage
from streamalign.errors import RefusedError
from streamalign.model.changes import Change
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report
from streamalign_server.store.checkpoints import Checkpoint, Snapshot, find_snapshot, read_snapshot
from streamalign_server.store.entries import PERIODIC_PREFIX, DropSnapshot, Learn, Restore, TakeSnapshot
from streamalign_server.store.saves import Saves


def apply(
    old: Checkpoint, change: Change, engine: Engine, saves: Saves, before: Predictor | None
) -> tuple[Checkpoint, Report]:
    state, report = engine.apply(old.state, change, before)
    new = replace(old, state=state)
    match change:
        case TakeSnapshot(name, most):
            if any(each.name == name for each in old.snapshots):
                raise RefusedError(f"a snapshot named {name!r} exists; delete it or pick another name")
            if sum(not each.periodic for each in old.snapshots) >= most:
                raise RefusedError(f"there are max_snapshots ({most}) named snapshots; delete one")
            new = _take(new, name, saves)
        case DropSnapshot(name):
            new = _drop(new, [find_snapshot(old.snapshots, name)])
        case Restore(name):
            saved = engine.adopt(read_snapshot(saves, find_snapshot(old.snapshots, name)))
            new = replace(new, state=old.state.restored(saved))
        case Learn(snapshot_every=None) if new.version in saves.versions("snapshots"):
            # Format 1 did not log its settings. The file shows that a snapshot was taken, and none is dropped.
            new = _take(new, f"{PERIODIC_PREFIX}{new.version}", saves)
        case Learn(snapshot_every=int(every), snapshots_kept=int(kept)):
            if every and state.serial // every > old.state.serial // every:
                new = _take(new, f"{PERIODIC_PREFIX}{new.version}", saves)
                new = _drop(new, [each for each in new.snapshots if each.periodic][:-kept])
    return new, report


def _take(checkpoint: Checkpoint, name: str, saves: Saves) -> Checkpoint:
    saves.write("snapshots", checkpoint.version, storage.dumps(checkpoint.state))
    taken = Snapshot(name, checkpoint.version, checkpoint.state.samples, name.startswith(PERIODIC_PREFIX))
    return replace(checkpoint, snapshots=(*checkpoint.snapshots, taken))


def _drop(checkpoint: Checkpoint, snapshots: list[Snapshot]) -> Checkpoint:
    dropped = (*checkpoint.dropped, *((each.version, checkpoint.version) for each in snapshots))
    kept = tuple(each for each in checkpoint.snapshots if each not in snapshots)
    return replace(checkpoint, snapshots=kept, dropped=dropped)
