"""One portable file with a model's bundle, settings and state."""

from dataclasses import dataclass
from pathlib import Path

from streamalign import storage
from streamalign.bundle import Bundle
from streamalign.config import LearningConfig
from streamalign.model.state import State


@dataclass(frozen=True)
class Export:
    bundle: Bundle
    config: LearningConfig
    state: State

    @classmethod
    def read(cls, path: Path) -> "Export":
        return storage.loads(cls, storage.read_bytes(path), str(path))
