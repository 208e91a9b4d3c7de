"""The changes that only a server has. With the core's, they are the log's entries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, cast

from torch import Tensor

from streamalign import storage
from streamalign.config import Settings
from streamalign.images import Region, to_png
from streamalign.memory.sources import KeptImage
from streamalign.model import learn, naming
from streamalign.model.changes import KINDS, Change
from streamalign_server.store.identity import Setup

AddClasses = naming.AddClasses  # importing it makes its kind known


@dataclass(frozen=True)
class Learn(learn.Learn, kind="learn"):
    """It carries the server's settings that bear on it, so that a replay needs nothing else."""

    snapshot_every: int | None = None  # None in format 1
    snapshots_kept: int | None = None
    images: tuple[KeptImage, ...] = ()  # in the image store; formats 1 and 2 have `pixels` instead
    only_new: bool = False

    def crop(self, row: int) -> Region | None:
        return self.images[row].crop if self.images else None

    def decoded(self, read: Callable[[Sequence[KeptImage]], list[Tensor]]) -> list[Tensor]:
        return read(self.images) if self.images else list(cast(Tensor, self.pixels))

    def with_files(self, is_cut: bool, pixels: Sequence[Tensor] = ()) -> tuple["Learn", dict[str, bytes]]:
        """An entry that names its images, and the files to store for that if it came with pixels."""
        if self.images:
            return self, {}
        pngs = [to_png(each.numpy()) for each in pixels or cast(Tensor, self.pixels)]
        images = tuple(KeptImage.of_pixels(each, is_cut) for each in pngs)
        files = {each.digest: png for each, png in zip(images, pngs, strict=True)}
        return replace(self, pixels=None, images=images), files

    def rows(self, rows: list[int]) -> "Learn":
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        lists = {name: each for name, each in values.items() if each is not None and not isinstance(each, int | float)}
        picked: dict[str, Any] = {
            name: each[rows] if isinstance(each, Tensor) else tuple(each[row] for row in rows if each)
            for name, each in lists.items()
        }
        return replace(self, **picked)


@dataclass(frozen=True)
class TakeSnapshot(Change, kind="snapshot"):
    name: str
    max_snapshots: int  # named ones; or for one before a relearning, how many such stay


@dataclass(frozen=True)
class DropSnapshot(Change, kind="delete_snapshot"):
    name: str


@dataclass(frozen=True)
class Restore(Change, kind="restore"):
    name: str


@dataclass(frozen=True)
class Relearn(Change, kind="relearn"):
    setup: Setup
    allow_gaps: bool = False
    settings: Settings = field(default_factory=dict)  # the live ones that `setup` was made from


@dataclass(frozen=True)
class Switch(Change, kind="switch"):
    """The writer adds it when the relearning that began at version `since` has caught up."""

    since: int


@dataclass(frozen=True)
class CancelRelearn(Change, kind="cancel_relearn"):
    since: int | None = None  # with these two, it is the writer that gives up
    reason: str = ""


def read(kind: str, data: bytes, version: int) -> Change:
    if kind not in KINDS:
        raise storage.NewerFormatError(
            f"version {version} is a {kind!r} entry from a newer release; upgrade StreamAlign"
        )
    return storage.loads(KINDS[kind], data, f"the log entry {version}")
