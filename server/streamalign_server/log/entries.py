"""Log entries: every change of the model, typed and self-contained. These records are the log's format."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Learn:
    pixels: Tensor  # uint8 [N, H, W, 3] at the model's resolution
    labels: tuple[str, ...]
    sample_ids: tuple[str, ...] | None
    max_classes: int


@dataclass(frozen=True)
class Rename:
    label: str
    to: str


@dataclass(frozen=True)
class Merge:
    label: str
    to: str


@dataclass(frozen=True)
class Delete:
    label: str


@dataclass(frozen=True)
class Retract:
    version: int


@dataclass(frozen=True)
class Erase:
    sample_ids: tuple[str, ...]


@dataclass(frozen=True)
class ResetAdapter:
    pass


@dataclass(frozen=True)
class TakeSnapshot:
    name: str
    max_snapshots: int


@dataclass(frozen=True)
class DropSnapshot:
    name: str


@dataclass(frozen=True)
class Restore:
    name: str


Entry = Learn | Rename | Merge | Delete | Retract | Erase | ResetAdapter | TakeSnapshot | DropSnapshot | Restore

KINDS: dict[str, type[Entry]] = {
    "learn": Learn,
    "rename": Rename,
    "merge": Merge,
    "delete": Delete,
    "retract": Retract,
    "erase": Erase,
    "reset_adapter": ResetAdapter,
    "snapshot": TakeSnapshot,
    "delete_snapshot": DropSnapshot,
    "restore": Restore,
}


def kind_of(entry: Entry) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(entry, kind))
