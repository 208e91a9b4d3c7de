"""The changes that only a server has. With the core's, they are the log's entries."""

from dataclasses import dataclass

from streamalign import storage
from streamalign.model import learn
from streamalign.model.changes import KINDS, Change

PERIODIC_PREFIX = "auto-"


@dataclass(frozen=True)
class Learn(learn.Learn, kind="learn"):
    """It carries the server's settings that bear on it, so that a replay needs nothing else."""

    snapshot_every: int | None = None  # None in format 1
    snapshots_kept: int | None = None


@dataclass(frozen=True)
class TakeSnapshot(Change, kind="snapshot"):
    name: str
    max_snapshots: int


@dataclass(frozen=True)
class DropSnapshot(Change, kind="delete_snapshot"):
    name: str


@dataclass(frozen=True)
class Restore(Change, kind="restore"):
    name: str


def read(kind: str, data: bytes, version: int) -> Change:
    if kind not in KINDS:
        raise storage.NewerFormatError(
            f"version {version} is a {kind!r} entry from a newer release; upgrade StreamAlign"
        )
    return storage.loads(KINDS[kind], data, f"the log entry {version}")
