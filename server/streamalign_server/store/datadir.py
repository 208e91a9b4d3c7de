"""The data directory: a model's identity, bundles, images, checkpoints and, unless it is external, its Redis."""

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
from streamalign.bundle import MANIFEST, read_manifest
from streamalign.errors import ConfigError
from streamalign_server.store.accepted import Accepted
from streamalign_server.store.identity import Identity
from streamalign_server.store.saves import DiskSaves

# Not the folder itself, which may be a volume or a home with other uses.
_PRIVATE = (
    "model.json",
    "accepted.json",
    "checkpoints",
    "spares",
    "snapshots",
    "images",
    "models",
    "archive.sqlite*",
    "redis",
    "redis.*.damaged",
    "bundle",
    "bundles",
)


class _Stored(BaseModel, extra="forbid"):
    format: int = 1  # which did not say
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
                        f"another process is using {folder}; stop it, or pick another --data-dir"
                    ) from None
                time.sleep(0.1)
        yield descriptor
    finally:
        os.close(descriptor)


class DataDir:
    """A named model's folder lies under the data directory, its `root`, and uses the bundles there."""

    def __init__(self, path: Path, root: Path | None = None) -> None:
        self.path, self._root = path, root or path
        self.redis, self.images, self._model = path / "redis", path / "images", path / "model.json"
        self.saves, self.accepted = DiskSaves(path), Accepted(path / "accepted.json")
        self.archive = path / "archive.sqlite"  # of formats 1 and 2, until it is migrated

    @contextlib.contextmanager
    def locked(self) -> Iterator["DataDir"]:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with lock(self.path):
            for path in (each for pattern in _PRIVATE for each in self.path.glob(pattern)):
                with contextlib.suppress(PermissionError):  # earlier releases let every user read them
                    path.chmod(path.stat().st_mode & 0o700)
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
        had_archive = stored.format < 3 and self.archive.exists()
        return stored.identity.model_copy(update={"keep": "files"} if had_archive else {}), stored.has_log

    def bundles(self) -> dict[str, Path]:
        """By id."""
        found = (self._root / "bundle", *self._root.glob("bundles/[!.]*"))
        return {read_manifest(path).id: path for path in found if (path / MANIFEST).exists()}

    def new_bundle(self, id_: str) -> Path:
        return self._root / "bundles" / id_ if self.bundles() else self._root / "bundle"

    def remove_bundle(self, path: Path) -> None:
        """It is hidden first, so that no part of one can pass for the whole."""
        shutil.rmtree(hidden := path.with_name(".removed"), ignore_errors=True)
        shutil.rmtree(path.replace(hidden))

    def keep(self, identity: Identity, has_log: bool) -> None:
        if not self.path.exists():
            self.path.mkdir(parents=True)
            storage.sync_folder(self.path.parent)
        stored = _Stored(format=storage.FORMAT, identity=identity, has_log=has_log)
        text = stored.model_dump_json(indent=2).encode() + b"\n"
        if not self._model.exists() or self._model.read_bytes() != text:  # a start must not need room on the disk
            storage.write_atomically(self._model, text)
