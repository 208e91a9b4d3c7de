"""One portable file with a model's bundle, settings and state."""

from dataclasses import dataclass, replace
from pathlib import Path

from streamalign import storage
from streamalign.bundle import Bundle
from streamalign.config import LearningConfig
from streamalign.memory.sources import Sources
from streamalign.model.state import State


@dataclass(frozen=True)
class Export:
    bundle: Bundle
    config: LearningConfig
    state: State
    ran_in: str = ""  # the `precision` of the backbone that served it, where that was recorded

    @classmethod
    def of(cls, bundle: Bundle, config: LearningConfig, state: State, is_backup: bool, ran_in: str) -> "Export":
        """Pictures can be recovered from the trunk's outputs. They change no answer, so only a backup has them."""
        light = replace(state, waiting=(), held_out=(), rehearsed=(), sources=Sources())
        return cls(bundle, config, state if is_backup else light, ran_in)

    @classmethod
    def read(cls, path: Path) -> "Export":
        return storage.loads(cls, storage.read_bytes(path), str(path))
