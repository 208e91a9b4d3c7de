"""The data directory: a model's identity, bundle, checkpoints and, unless it is external, its Redis."""

import contextlib
import fcntl
import os
import shutil
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from streamalign import storage
from streamalign.bundle import Bundle, read_manifest
from streamalign.errors import ConfigError
from streamalign_server.store.identity import Identity
from streamalign_server.store.saves import DiskSaves
from streamalign_server.store.witness import Witness


class _Stored(BaseModel, extra="forbid"):
    format: int = storage.FORMAT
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
    """A named model's folder lies under the data directory, its `root`, and uses the bundle there."""

    def __init__(self, path: Path, root: Path | None = None) -> None:
        self.path, self._root = path, root or path
        self.redis, self.archive = path / "redis", path / "archive.sqlite"
        self.saves, self.witness = DiskSaves(path), Witness(path / "accepted.json")
        self._bundle, self._model = self._root / "bundle", path / "model.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator["DataDir"]:
        self.path.mkdir(parents=True, exist_ok=True)
        with lock(self.path):
            yield self

    def place(self) -> str:
        """The same across restarts, and different for a copy or for another container's folder at this path."""
        status = self._root.stat()
        return f"{socket.gethostname()}:{status.st_dev}:{status.st_ino}"

    def of(self, identity: Identity) -> "DataDir":
        return DataDir(self.path / "models" / f"{identity.name}.{identity.model_id}", self.path)

    def named(self) -> list[Identity]:
        found = (
            DataDir(path.parent, self.path).identity()[0] for path in sorted(self.path.glob("models/*/model.json"))
        )
        return [identity for identity in found if identity]

    def remove(self) -> None:
        """The identity goes last, so that a removal that was cut off is taken up again."""
        for child in sorted(self.path.glob("*"), key=lambda child: child == self._model):
            shutil.rmtree(child) if child.is_dir() else child.unlink()
        shutil.rmtree(self.path, ignore_errors=True)

    def identity(self) -> tuple[Identity | None, bool]:
        """The identity, and whether a log was ever made for it."""
        if not self._model.exists():
            return None, False
        stored = storage.parse(_Stored, storage.read_bytes(self._model), str(self._model))
        return stored.identity, stored.has_log

    def bundle(self) -> Bundle:
        return Bundle.load(self._bundle)

    def keep(self, identity: Identity, bundle: Bundle, has_log: bool) -> None:
        if not self.path.exists():
            self.path.mkdir(parents=True)
            storage.sync_folder(self.path.parent)
        if not self._bundle.exists():
            bundle.save(self._bundle)
        elif read_manifest(self._bundle).id != identity.bundle_id:
            raise ConfigError(f"{self._bundle} holds another bundle; pick an empty --data-dir")
        stored = _Stored(identity=identity, has_log=has_log)
        text = stored.model_dump_json(indent=2).encode() + b"\n"
        if not self._model.exists() or self._model.read_bytes() != text:  # a start must not need room on the disk
            storage.write_atomically(self._model, text)
