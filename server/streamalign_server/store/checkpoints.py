"""Checkpoints: all state at one log position. Older ones are kept for when the newest is damaged."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from streamalign import storage
from streamalign.config import Settings
from streamalign.errors import RefusedError, StorageError
from streamalign.memory.sample_ids import file_key, given_id, key_of, no_keys
from streamalign.model.state import State
from streamalign_server.errors import LogError
from streamalign_server.store.identity import Identity, Setup
from streamalign_server.store.log import Log
from streamalign_server.store.reports import Record
from streamalign_server.store.saves import Kind, Saves

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    name: str
    version: int
    samples: int
    periodic: bool
    time: float | None = None
    setup: Setup | None = None  # None in formats 1 and 2: the model's first


@dataclass(frozen=True)
class Erasure:
    """Samples that snapshots from before `version` must lose too."""

    version: int
    keys: tuple[int, ...]
    files: tuple[int, ...]

    @classmethod
    def between(cls, old: State, new: State, ids: Sequence[str]) -> "Erasure":
        """What `old` has and `new` lacks, and whatever else goes by these ids. A file that stays in use is spared."""
        gone = old.sample_ids.apart_from(new.sample_ids)
        files = {*gone.files.tolist(), *map(file_key, ids)} - {0}
        files -= set(new.sample_ids.of_files(list(files)).files.tolist())
        return cls(new.version, tuple(sorted({*gone.keys.tolist(), *map(key_of, ids)})), tuple(sorted(files)))

    def covers(self, id_: str) -> bool:
        return not self._either.isdisjoint((key_of(id_), file_key(id_)))

    @cached_property
    def _either(self) -> set[int]:
        return {*self.keys, *self.files}

    def ids_in(self, state: State) -> list[str]:
        keys = {*state.known(self.keys), *state.sample_ids.of_files(self.files).keys.tolist()}
        return [*map(given_id, keys)]


@dataclass(frozen=True)
class Relearning:
    """The same samples under another setup, as far as it has come."""

    since: int
    setup: Setup
    state: State
    allow_gaps: bool
    settings: Settings  # the live ones that `setup` was made from
    done: Tensor = field(default_factory=no_keys)  # the samples' stamps


@dataclass(frozen=True)
class Checkpoint:
    """There is no random state: the only random draw, the adapter's start, comes from the seed."""

    model_id: str
    state: State
    snapshots: tuple[Snapshot, ...] = ()
    dropped: tuple[tuple[int, ...], ...] = ()  # (snapshot's version, version at which it was dropped)
    recent_accuracy: float | None = None
    accepted: float | None = None  # when its last entry was, which tells it from one of a log that was lost
    setup: Setup | None = None  # None in formats 1 and 2: the model's first
    relearning: Relearning | None = None
    gave_up: str = ""  # why the last relearning did not finish
    latest: dict[str, int] = field(default_factory=dict)  # the last version of each kind of change
    erasures: tuple[Erasure, ...] = ()
    has_leftovers: bool = False  # older checkpoints, the log or Redis's file hold something that must go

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


def readable_snapshot(saves: Saves, snapshot: Snapshot) -> State | None:
    """None if it is missing or damaged, which a restore will say."""
    try:
        return read_snapshot(saves, snapshot)
    except storage.NewerFormatError:
        raise
    except (StorageError, RefusedError):
        return None


def seed(saves: Saves, identity: Identity, state: State) -> None:
    """Make a learned state version 0 of a new model."""
    ledger, sources = state.ledger.backdated(state.version + 1), state.sources.backdated(state.version + 1)
    state = replace(state, version=0, barrier=0, correcting=(), undone=(), ledger=ledger, sources=sources)
    saves.write("checkpoints", 0, storage.dumps(Checkpoint(identity.model_id, state, setup=identity.first)))


def readable(saves: Saves, identity: Identity, most: float) -> Iterator[Checkpoint]:
    """The newest first, up to version `most`. Damaged ones are set aside on the way."""
    kinds: tuple[Kind, ...] = ("checkpoints", "spares")
    found = [(version, kind) for kind in kinds for version in saves.versions(kind) if version <= most]
    for version, kind in sorted(found, key=lambda each: -each[0]):
        name = saves.name(kind, version)
        try:
            checkpoint = storage.loads(Checkpoint, saves.read(kind, version), name)
        except storage.NewerFormatError:
            raise
        except StorageError as error:
            logger.error("%s. It is set aside; the log is replayed from the checkpoint before it.", error)
            saves.set_aside(kind, version)
            continue
        if checkpoint.model_id != identity.model_id:
            raise LogError(f"{name} belongs to model {checkpoint.model_id}, not {identity.model_id}")
        yield checkpoint


def load_newest(saves: Saves, identity: Identity, log: Log, reported: int) -> Checkpoint | None:
    """One that was saved ahead of the reports is passed over, so that its last entries get theirs."""
    for checkpoint in readable(saves, identity, reported):
        if checkpoint.follows(log.report(checkpoint.version)):
            return checkpoint
        name = saves.name("checkpoints", checkpoint.version)
        logger.error("%s is set aside: it rests on entries that the log lost and has replaced", name)
        if checkpoint.version in saves.versions("checkpoints"):
            saves.set_aside("checkpoints", checkpoint.version)
    if identity.seeded:
        raise LogError("this model began from an export or a rebuild, and no readable checkpoint of it is here")
    return None


def save(saves: Saves, checkpoint: Checkpoint, keep: int) -> int:
    """Write, then remove what is no longer needed. Returns the version that a replay may still start from."""
    data = storage.dumps(checkpoint)
    saves.write("checkpoints", checkpoint.version, data)
    if keep == 1:
        saves.write("spares", checkpoint.version, data)
    versions = [each for each in saves.versions("checkpoints") if each <= checkpoint.version]
    is_first = len(versions) < keep and not saves.versions("spares")
    oldest = 0 if is_first else versions[-keep:][0]
    remove_before(saves, oldest)
    # A replay may restore a snapshot that was dropped later, so its file outlives it.
    for version, dropped_at in checkpoint.dropped:
        if dropped_at <= oldest:
            saves.remove("snapshots", version)
    return oldest


def remove_before(saves: Saves, oldest: float, kinds: tuple[Kind, ...] = ("checkpoints", "spares")) -> None:
    for kind in kinds:
        for version in [each for each in saves.versions(kind) if each < oldest]:
            saves.remove(kind, version)
