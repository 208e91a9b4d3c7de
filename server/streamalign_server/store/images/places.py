"""Where image files can lie, each under the SHA-256 of its bytes."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Protocol

import fsspec

from streamalign import storage
from streamalign_server.store.log import Log

_DIGEST_LENGTH = 64
_OPEN_FILES = 16  # in each of 40 request threads, of the 1,024 that a process may usually have
_syncing = ThreadPoolExecutor(8, "images")  # a disk commits many fsyncs at once


class Place(Protocol):
    def sizes(self) -> dict[str, int]:
        """Of all its files, by digest."""

    def has(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes | None: ...

    def write(self, files: Mapping[str, bytes]) -> None:
        """They are durable once it returns."""

    def remove(self, digests: Collection[str]) -> None: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self._partial = path, path / "partial"

    def sizes(self) -> dict[str, int]:
        cut_off = {path.stem: 0 for path in self._partial.glob("*")}
        return cut_off | {path.name: path.stat().st_size for path in self._path.glob("?" * _DIGEST_LENGTH)}

    def has(self, name: str) -> bool:
        return (self._path / name).exists()

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (self._path / name).read_bytes()
        return None

    def write(self, files: Mapping[str, bytes]) -> None:
        if not self._partial.exists():
            self._partial.mkdir(parents=True, exist_ok=True)
            storage.sync_folder(self._path.parent)
        new = [(name, data) for name, data in files.items() if self.read(name) != data]
        for start in range(0, len(new), _OPEN_FILES):
            self._write(new[start : start + _OPEN_FILES])
        storage.sync_folder(self._path)

    def remove(self, digests: Collection[str]) -> None:
        cut_off = [path for path in self._partial.glob("*") if path.stem in digests]
        for path in (*cut_off, *(self._path / digest for digest in digests)):
            path.unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)

    def _write(self, files: list[tuple[str, bytes]]) -> None:
        """All are written before any is synced, so that they share the file system's commits."""
        # Two requests may bring one file at once.
        partials = {name: self._partial / f"{name}.{uuid.uuid4().hex}" for name, _ in files}
        try:
            with contextlib.ExitStack() as stack:
                opened = [stack.enter_context(partial.open("wb")) for partial in partials.values()]
                for file, (_, data) in zip(opened, files, strict=True):
                    file.write(data)
                    file.flush()
                for synced in wait([_syncing.submit(os.fsync, file) for file in opened]).done:
                    synced.result()
            for name, partial in partials.items():
                partial.replace(self._path / name)
        finally:
            for partial in partials.values():
                partial.unlink(missing_ok=True)


class ObjectStore:
    def __init__(self, url: str) -> None:
        self._system, self._root = fsspec.url_to_fs(url, use_listings_cache=False)

    def sizes(self) -> dict[str, int]:
        found = self._system.find(self._root, detail=True)
        sizes = {path.rpartition("/")[2]: int(about["size"]) for path, about in found.items()}
        return {name: size for name, size in sizes.items() if len(name) == _DIGEST_LENGTH}

    def has(self, name: str) -> bool:
        return bool(self._system.exists(f"{self._root}/{name}"))

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return bytes(self._system.cat_file(f"{self._root}/{name}"))
        return None

    def write(self, files: Mapping[str, bytes]) -> None:
        self._system.pipe({f"{self._root}/{name}": data for name, data in files.items()})

    def remove(self, digests: Collection[str]) -> None:
        for digest in digests:
            with contextlib.suppress(FileNotFoundError):
                self._system.rm_file(f"{self._root}/{digest}")

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._system.rm(self._root, recursive=True)


class InRedis:
    def __init__(self, log: Log) -> None:
        self._client, self._key = log.client, log.key("images")

    def sizes(self) -> dict[str, int]:
        digests, batch = self._client.hkeys(self._key), self._client.pipeline(transaction=False)
        for digest in digests:
            batch.hstrlen(self._key, digest)
        return dict(zip(map(bytes.decode, digests), batch.execute(), strict=True))

    def has(self, name: str) -> bool:
        return bool(self._client.hexists(self._key, name))

    def read(self, name: str) -> bytes | None:
        data: bytes | None = self._client.hget(self._key, name)
        return data

    def write(self, files: Mapping[str, bytes]) -> None:
        self._client.hset(self._key, mapping=files)

    def remove(self, digests: Collection[str]) -> None:
        self._client.hdel(self._key, *digests)


def shared_place(image_store: str, model_id: str) -> Folder | ObjectStore:
    """A model's part of the `image_store`, which is a folder or a URL."""
    return ObjectStore(f"{image_store}/{model_id}") if "://" in image_store else Folder(Path(image_store, model_id))
