"""The data directory: a model's identity, bundle, checkpoints and, unless it is external, its Redis."""

import contextlib
import fcntl
import os
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from streamalign import storage
from streamalign.adaptation.adapters import ADAPTERS
from streamalign.bundle import Bundle, read_manifest
from streamalign.config import LearningConfig
from streamalign.errors import ConfigError, StorageError


class Identity(BaseModel):
    """What makes a model the one it is. Both the data directory and Redis keep it."""

    format: int = storage.FORMAT
    model_id: str
    bundle_id: str
    learning: LearningConfig
    seeded: bool = False  # version 0 is an export or a rebuild, not an empty model

    @classmethod
    def new(cls, bundle: Bundle, learning: LearningConfig, seeded: bool = False) -> "Identity":
        rate = learning.adapter_rate or ADAPTERS[learning.adapter].default_rate
        resolved = learning.model_copy(update={"adapter_rate": rate})
        return cls(model_id=uuid.uuid4().hex, bundle_id=bundle.manifest.id, learning=resolved, seeded=seeded)

    def check(self, bundle_id: str, asked: dict[str, Any], where: str) -> None:
        """Stored settings win over defaults. Only what was asked for explicitly can conflict."""
        storage.check_format(self.format, where)
        stored = self.learning.model_dump() | {"bundle": self.bundle_id}
        asked = asked | {"bundle": bundle_id}
        if conflicts := [f"{key} {stored[key]}, not {value}" for key, value in asked.items() if stored[key] != value]:
            raise ConfigError(
                f"the model in {where} has {'; '.join(conflicts)}. Start it as it was made, start a new model "
                "with another --data-dir and --name, or relearn its archive with `streamalign rebuild`"
            )


class _Stored(BaseModel):
    identity: Identity
    has_log: bool


@contextlib.contextmanager
def lock(folder: Path, patience: float = 2) -> Iterator[int]:
    """An exclusive lock, which the kernel frees when its last holder dies."""
    descriptor, deadline = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600), time.monotonic() + patience
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f"another process is using {folder}; stop it or pick another --data-dir"
                    ) from None
                time.sleep(0.1)
        yield descriptor
    finally:
        os.close(descriptor)


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.redis, self.archive = path / "redis", path / "archive.sqlite"
        self._bundle, self._model = path / "bundle", path / "model.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator["DataDir"]:
        self.path.mkdir(parents=True, exist_ok=True)
        with lock(self.path):
            yield self

    def place(self) -> str:
        """The same across restarts, and different for a copy or for another container's folder at this path."""
        status = self.path.stat()
        return f"{socket.gethostname()}:{status.st_dev}:{status.st_ino}"

    def identity(self) -> tuple[Identity | None, bool]:
        """The identity, and whether a log was ever made for it."""
        if not self._model.exists():
            return None, False
        try:
            stored = _Stored.model_validate_json(storage.read_bytes(self._model))
        except ValidationError as error:
            raise StorageError(
                f"{self._model} is damaged or from a newer release: {error.errors()[0]['msg']}"
            ) from error
        return stored.identity, stored.has_log

    def bundle(self) -> Bundle:
        return Bundle.load(self._bundle)

    def keep(self, identity: Identity, bundle: Bundle, has_log: bool) -> None:
        if not self._bundle.exists():
            bundle.save(self._bundle)
        elif read_manifest(self._bundle).id != identity.bundle_id:
            raise ConfigError(f"{self._bundle} holds another bundle; pick an empty --data-dir")
        stored = _Stored(identity=identity, has_log=has_log)
        storage.write_atomically(self._model, stored.model_dump_json(indent=2).encode() + b"\n")
