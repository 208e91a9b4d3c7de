"""Applies a change to a checkpoint. The core changes the state; snapshots, erasures and relearning are kept here."""

from collections.abc import Callable
from dataclasses import replace

from streamalign import storage
from streamalign.errors import RefusedError
from streamalign.model import changes
from streamalign.model.compaction import compacted
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor
from streamalign.model.recall import apply_recalling
from streamalign.model.report import Report
from streamalign.model.state import State
from streamalign_server.schemas.snapshots import PERIODIC_PREFIX, WAY_BACK_PREFIX
from streamalign_server.store import entries
from streamalign_server.store.checkpoints import (
    Checkpoint,
    Erasure,
    Snapshot,
    find_snapshot,
    read_snapshot,
    readable_snapshot,
)
from streamalign_server.store.identity import Setup
from streamalign_server.store.saves import Saves
from streamalign_server.writer.reading import ImageReader
from streamalign_server.writer.relearn import Relearner


class Applier:
    """`engines` gives the engine of a setup, or for None that of the model's first."""

    def __init__(self, engines: Callable[[Setup | None], Engine], saves: Saves, reader: ImageReader) -> None:
        self.engines, self._saves, self._reader = engines, saves, reader
        self.relearner = Relearner(engines, reader)

    def apply(
        self, old: Checkpoint, change: changes.Change, before: Predictor | None = None, is_old: bool = False
    ) -> tuple[Checkpoint, Report]:
        """An entry that `is_old` does what it did in its own release: it reads no kept image, and spares snapshots."""
        engine = self.engines(old.setup)
        state, report, has_read = apply_recalling(
            engine, old.state, change, None if is_old else self._reader.readable, before
        )
        kinds = [change.kind, *(["correction"] if report.corrected else [])]
        new = replace(old, state=state, latest=old.latest | dict.fromkeys(kinds, state.version))
        match change:
            case entries.TakeSnapshot(name, most):
                if any(each.name == name for each in old.snapshots):
                    raise RefusedError(f"a snapshot named {name!r} exists; delete it or pick another name")
                ways_back = [each for each in old.snapshots if each.name.startswith(WAY_BACK_PREFIX)]
                if name.startswith(WAY_BACK_PREFIX):
                    # Those of the present setup go first: their relearning failed, or was cancelled or undone.
                    ways_back.sort(key=lambda each: each.setup != old.setup)
                    new = _drop(new, ways_back[: max(len(ways_back) + 1 - most, 0)])
                elif sum(not each.periodic for each in old.snapshots) - len(ways_back) >= most:
                    raise RefusedError(f"there are max_snapshots ({most}) named snapshots; delete one")
                new = self._take(new, name)
            case entries.DropSnapshot(name):
                new = _drop(new, [find_snapshot(old.snapshots, name)])
            case entries.Restore(name):
                snapshot = find_snapshot(old.snapshots, name)
                saved = self.engines(snapshot.setup).adopt(read_snapshot(self._saves, snapshot))
                saved = self._erased(saved, snapshot, old.erasures)
                # Going back to an older model neither stops the record nor starts it.
                keep, config = engine.config.changed(old.state.settings).keep, self.engines(snapshot.setup).config
                if keep != config.changed(saved.settings).keep:
                    saved = replace(saved, settings=saved.settings | {"keep": keep})
                new = replace(new, state=old.state.restored(saved), setup=snapshot.setup)
            case entries.Learn(snapshot_every=None) if new.version in self._saves.versions("snapshots"):
                # Format 1 did not log its settings. The file shows that a snapshot was taken, and none is dropped.
                new = self._take(new, f"{PERIODIC_PREFIX}{new.version}")
            case entries.Learn(snapshot_every=int(every), snapshots_kept=int(kept)):
                if every and state.serial // every > old.state.serial // every:
                    new = self._take(new, f"{PERIODIC_PREFIX}{new.version}")
                    new = _drop(new, [each for each in new.snapshots if each.periodic][:-kept])
            case changes.Erase(sample_ids) if not is_old:
                new = replace(new, erasures=(*old.erasures, Erasure.between(old.state, state, sample_ids)))
        new = self.relearner.follow(old, new, change)
        if not (new.relearning or is_old):  # a relearning shares the model's class ids
            new = replace(new, state=compacted(old.state, new.state, self.engines(new.setup).method))
        removes = isinstance(change, changes.Erase | changes.Delete | entries.CancelRelearn)
        leaves_traces = removes or len(new.dropped) > len(old.dropped) or has_read or bool(report.withheld)
        return replace(new, has_leftovers=old.has_leftovers or leaves_traces), report

    def scrubbed(self, checkpoint: Checkpoint) -> Checkpoint:
        """Rewrite the snapshots without the erased samples. No replay may start before this checkpoint any more."""
        snapshots = []
        for snapshot in checkpoint.snapshots:
            is_due = any(each.version > snapshot.version for each in checkpoint.erasures)
            if is_due and (saved := readable_snapshot(self._saves, snapshot)):
                if (new := self._erased(saved, snapshot, checkpoint.erasures)) is not saved:
                    self._saves.write("snapshots", snapshot.version, storage.dumps(new))
                snapshot = replace(snapshot, samples=new.samples)
            snapshots.append(snapshot)
        return replace(checkpoint, snapshots=tuple(snapshots), erasures=())

    def _erased(self, saved: State, snapshot: Snapshot, erasures: tuple[Erasure, ...]) -> State:
        ids = tuple({id_ for each in erasures if each.version > snapshot.version for id_ in each.ids_in(saved)})
        if not ids:
            return saved
        engine = self.engines(snapshot.setup)
        new = apply_recalling(engine, engine.adopt(saved), changes.Erase(tuple(sorted(ids))), self._reader.readable)[0]
        return replace(new, version=saved.version)

    def _take(self, checkpoint: Checkpoint, name: str) -> Checkpoint:
        self._saves.write("snapshots", checkpoint.version, storage.dumps(checkpoint.state))
        is_periodic = name.startswith(PERIODIC_PREFIX)
        taken = Snapshot(name, checkpoint.version, checkpoint.state.samples, is_periodic, setup=checkpoint.setup)
        return replace(checkpoint, snapshots=(*checkpoint.snapshots, taken))


def _drop(checkpoint: Checkpoint, snapshots: list[Snapshot]) -> Checkpoint:
    dropped = (*checkpoint.dropped, *((each.version, checkpoint.version) for each in snapshots))
    kept = tuple(each for each in checkpoint.snapshots if each not in snapshots)
    return replace(checkpoint, snapshots=kept, dropped=dropped)
