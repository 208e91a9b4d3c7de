"""Checkpoints: all state at one log position. Older ones are kept for when the newest is damaged."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from streamalign import storage
from streamalign.errors import RefusedError, StorageError
from streamalign.model.engine import Engine
from streamalign.model.state import State
from streamalign_server.errors import LogError
from streamalign_server.store.identity import Identity
from streamalign_server.store.log import Log, Record
from streamalign_server.store.saves import Saves

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    name: str
    version: int
    samples: int
    periodic: bool
    time: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    """There is no random state: the only random draw, the adapter's start, comes from the seed."""

    model_id: str
    state: State
    snapshots: tuple[Snapshot, ...] = ()
    dropped: tuple[tuple[int, ...], ...] = ()  # (snapshot's version, version at which it was dropped)
    recent_accuracy: float | None = None
    accepted: float | None = None  # when its last entry was, which tells it from one of a log that was lost

    @property
    def version(self) -> int:
        return self.state.version

    def needing(self, oldest: int) -> "Checkpoint":
        """Without the dropped snapshots that a replay from version `oldest` cannot need."""
        return replace(self, dropped=tuple(each for each in self.dropped if each[1] > oldest))

    def follows(self, report: Record | None) -> bool:
        """Whether the report of its version, if the log still has that, is of the entry that it learned."""
        return not (report and self.accepted) or report.get("accepted") == self.accepted


def find_snapshot(snapshots: tuple[Snapshot, ...], name: str) -> Snapshot:
    for snapshot in snapshots:
        if snapshot.name == name:
            return snapshot
    raise RefusedError(f"there is no snapshot named {name!r}")


def read_snapshot(saves: Saves, snapshot: Snapshot) -> State:
    if snapshot.version not in saves.versions("snapshots"):
        raise RefusedError(f"the snapshot {snapshot.name!r} is not at {saves.name('snapshots', snapshot.version)}")
    return storage.loads(State, saves.read("snapshots", snapshot.version), f"the snapshot {snapshot.name!r}")


def seed(saves: Saves, identity: Identity, state: State) -> None:
    """Make a learned state version 0 of a new model."""
    state = replace(
        state, version=0, barrier=0, correcting=(), undone=(), ledger=state.ledger.backdated(state.version + 1)
    )
    saves.write("checkpoints", 0, storage.dumps(Checkpoint(identity.model_id, state)))


def readable(saves: Saves, identity: Identity, most: float) -> Iterator[Checkpoint]:
    """The newest first, up to version `most`. Damaged ones are set aside on the way."""
    for version in reversed([each for each in saves.versions("checkpoints") if each <= most]):
        name = saves.name("checkpoints", version)
        try:
            checkpoint = storage.loads(Checkpoint, saves.read("checkpoints", version), name)
        except storage.NewerFormatError:
            raise
        except StorageError as error:
            logger.error("%s. It is set aside; the log is replayed from the checkpoint before it.", error)
            saves.set_aside("checkpoints", version)
            continue
        if checkpoint.model_id != identity.model_id:
            raise LogError(f"{name} belongs to model {checkpoint.model_id}, not {identity.model_id}")
        yield checkpoint


def load_newest(saves: Saves, identity: Identity, engine: Engine, log: Log, reported: int) -> Checkpoint:
    """One that was rescued ahead of the reports is passed over, so that its last entries get theirs."""
    for checkpoint in readable(saves, identity, reported):
        if checkpoint.follows(log.report(checkpoint.version)):
            return replace(checkpoint, state=engine.adopt(checkpoint.state))
        name = saves.name("checkpoints", checkpoint.version)
        logger.error("%s is set aside: it rests on entries that the log lost and has replaced", name)
        saves.set_aside("checkpoints", checkpoint.version)
    if identity.seeded:
        raise LogError("this model began from an export or a rebuild, and no readable checkpoint of it is here")
    return Checkpoint(identity.model_id, engine.start())


def save(saves: Saves, checkpoint: Checkpoint, keep: int) -> int:
    """Write, then remove what is no longer needed. Returns the version that a replay may still start from."""
    saves.write("checkpoints", checkpoint.version, storage.dumps(checkpoint))
    versions = saves.versions("checkpoints")
    for version in versions[:-keep]:
        saves.remove("checkpoints", version)
    oldest = versions[-keep] if len(versions) >= keep else 0
    # A replay may restore a snapshot that was dropped later, so its file outlives it.
    for version, dropped_at in checkpoint.dropped:
        if dropped_at <= oldest:
            saves.remove("snapshots", version)
    return oldest
