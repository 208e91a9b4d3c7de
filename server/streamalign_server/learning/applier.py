"""What each kind of log entry does to the model."""

from dataclasses import replace
from typing import assert_never

from streamalign import storage
from streamalign.errors import RefusedError
from streamalign.model.engine import Batch, Change, Engine, samples_in
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report
from streamalign.model.state import State
from streamalign_server.learning.checkpoints import Checkpoint, SavedSnapshot
from streamalign_server.learning.shelves import Shelf
from streamalign_server.log import entries
from streamalign_server.settings import ServerSettings

PERIODIC_PREFIX = "auto-"
_ACCURACY_SAMPLES = 256  # the running accuracy follows about this many


class Applier:
    def __init__(self, engine: Engine, shelf: Shelf, settings: ServerSettings) -> None:
        self._engine, self._shelf, self._settings = engine, shelf, settings

    def apply(
        self, model: Checkpoint, entry: entries.Entry, before: Predictor | None, frugal: bool
    ) -> tuple[Checkpoint, Report]:
        state, report = self._change(model, entry, before, frugal)
        new = replace(model, state=state)
        match entry:
            case entries.TakeSnapshot():
                new = self._take(new, entry.name, periodic=False)
            case entries.DropSnapshot():
                new = _drop(new, [find_snapshot(model.snapshots, entry.name)])
            case entries.Learn():
                new = self._after_learning(model, new, report)
        return new, report

    def _change(self, model: Checkpoint, entry: entries.Entry, before: Predictor | None, frugal: bool) -> Change:
        engine, state = self._engine, model.state
        match entry:
            case entries.Learn():
                classes = state.classes.including(entry.labels)
                if classes is not state.classes and sum(map(bool, classes.labels)) > entry.max_classes:
                    raise RefusedError(f"this batch would pass max_classes ({entry.max_classes:,})")
                return engine.learn(state, Batch(entry.pixels, entry.labels, entry.sample_ids), before, frugal)
            case entries.Rename():
                return engine.rename(state, entry.label, entry.to)
            case entries.Merge():
                return engine.merge(state, entry.label, entry.to)
            case entries.Delete():
                return engine.delete(state, entry.label)
            case entries.Retract():
                return engine.retract(state, entry.version)
            case entries.Erase():
                return engine.erase(state, entry.sample_ids)
            case entries.ResetAdapter():
                return engine.reset_adapter(state)
            case entries.Restore():
                return engine.restore(state, read_snapshot(self._shelf, find_snapshot(model.snapshots, entry.name)))
            case entries.TakeSnapshot():
                if any(each.name == entry.name for each in model.snapshots):
                    raise RefusedError(f"a snapshot named {entry.name!r} exists; delete it or pick another name")
                if sum(not each.periodic for each in model.snapshots) >= entry.max_snapshots:
                    raise RefusedError(f"there are max_snapshots ({entry.max_snapshots}) named snapshots; delete one")
            case entries.DropSnapshot():
                pass
            case _:
                assert_never(entry)
        return replace(state, version=state.version + 1), Report(state.version + 1)

    def _after_learning(self, old: Checkpoint, new: Checkpoint, report: Report) -> Checkpoint:
        if report.accuracy_before is not None:
            share = min(1.0, (new.state.serial - old.state.serial) / min(new.state.serial, _ACCURACY_SAMPLES))
            accuracy = share * report.accuracy_before + (1 - share) * (old.recent_accuracy or 0)
            new = replace(new, recent_accuracy=accuracy)
        every = self._settings.snapshot_every
        if every and new.state.serial // every > old.state.serial // every:
            new = self._take(new, f"{PERIODIC_PREFIX}{new.version}", periodic=True)
            new = _drop(
                new, [each for each in new.snapshots if each.periodic][: -self._settings.periodic_snapshots_kept]
            )
        return new

    def _take(self, model: Checkpoint, name: str, periodic: bool) -> Checkpoint:
        self._shelf.write("snapshots", model.version, storage.dumps(model.state))
        saved = SavedSnapshot(name, model.version, samples_in(model.state), periodic)
        return replace(model, snapshots=(*model.snapshots, saved))


def find_snapshot(snapshots: tuple[SavedSnapshot, ...], name: str) -> SavedSnapshot:
    for snapshot in snapshots:
        if snapshot.name == name:
            return snapshot
    raise RefusedError(f"there is no snapshot named {name!r}")


def read_snapshot(shelf: Shelf, snapshot: SavedSnapshot) -> State:
    if snapshot.version not in shelf.versions("snapshots"):
        raise RefusedError(f"the snapshot {snapshot.name!r} is not at {shelf.name('snapshots', snapshot.version)}")
    return storage.loads(State, shelf.read("snapshots", snapshot.version), f"the snapshot {snapshot.name!r}")


def _drop(model: Checkpoint, snapshots: list[SavedSnapshot]) -> Checkpoint:
    dropped = (*model.dropped, *((each.version, model.version) for each in snapshots))
    return replace(model, snapshots=tuple(each for each in model.snapshots if each not in snapshots), dropped=dropped)
