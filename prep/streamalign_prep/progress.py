"""Where a prep stands, saved beside its output so that it can go on after an interruption."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from streamalign import storage
from streamalign_prep.config import PrepConfig

SAVE_SECONDS = 30.0


@dataclass
class Progress:
    job: str
    theta: dict[str, Tensor]
    epoch: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)  # by image index
    features: Tensor | None = None  # of this epoch, as far as `embedded`
    embedded: int = 0
    labels: Tensor | None = None
    steps: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)  # on the way from θ to θ̂
    momentum: dict[str, Tensor] = field(default_factory=dict)


def job_name(paths: Sequence[Path], config: PrepConfig) -> str:
    # Older progress files lack these keys, and nothing saved depends on the views.
    absent = {"views", "white_level"} if config.white_level is None else {"views"}
    digest = hashlib.sha256(config.model_dump_json(exclude=absent).encode())
    for path in paths:
        digest.update(bytes(path) + b"\0%d\0" % (path.stat().st_size if path.exists() else 0))
    return digest.hexdigest()


class ProgressFile:
    def __init__(self, out: Path) -> None:
        self.path = out.with_name(f"{out.name}.progress")
        self._due = time.monotonic() + SAVE_SECONDS

    def load(self) -> Progress | None:
        return storage.loads(Progress, self.path.read_bytes(), str(self.path)) if self.path.exists() else None

    def save_if_due(self, current: Callable[[], Progress]) -> None:
        started = time.monotonic()
        if started >= self._due:
            storage.write_atomically(self.path, storage.dumps(current()))
            self._due = time.monotonic() + SAVE_SECONDS * max(1, time.monotonic() - started)
