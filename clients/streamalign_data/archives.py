"""Zip and tar files as one tree. No member is ever written to disk under its own name."""

import bz2
import contextlib
import gzip
import itertools
import lzma
import posixpath
import re
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from streamalign_data import names, scratch
from streamalign_data.errors import ReadError
from streamalign_data.trees import Bucket, Folder, Tree

_MOST_GROWTH, _ALWAYS_ALLOWED_BYTES = 100, 250_000_000
_UTF8_FLAG = 0x800
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)
Member = tuple[str, int, int]  # name, where it is in its archive, size


class Archives(Tree):
    """`mounts` gives each archive in `outer` the folder under which its members appear."""

    def __init__(self, outer: Folder | Bucket, mounts: Mapping[str, str], max_unpacked_gb: float | None) -> None:
        self.mounts, self._outer, self._max_unpacked_gb = dict(mounts), outer, max_unpacked_gb
        self._stack, self._lock = contextlib.ExitStack(), threading.Lock()
        weakref.finalize(self, self._stack.close)  # items may outlive whoever opened the archives
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="streamalign-")))
        self._db = scratch.database(self, "CREATE TABLE members (name BLOB PRIMARY KEY, archive, start, size)")
        self._opened: list[tuple[str, zipfile.ZipFile | Path]] = []
        for archive in mounts:
            with self._damage(outer.location(archive)):
                self._add(archive)

    def walk(self) -> Iterator[str]:
        found = (names.from_blob(name) for (name,) in self._db.execute("SELECT name FROM members"))
        return (name for name in found if not any(map(names.is_hidden, name.split("/"))))

    def location(self, name: str = "") -> str:
        if row := self._find(name):
            archive = self._opened[row[0]][0]
            return f"{self._outer.location(archive)}/{name.removeprefix(self.mounts[archive])}"
        sole = [archive for archive, mount in itertools.islice(self.mounts.items(), 1) if not mount]
        return posixpath.join(self._outer.location(*sole), name).removesuffix("/")

    def exists(self, name: str) -> bool:
        return self._find(name) is not None

    def size(self, name: str) -> int:
        return self._member(name)[2]

    def read(self, name: str) -> bytes:
        number, start, size = self._member(name)
        opened = self._opened[number][1]
        with self._damage(self.location(name)), self._lock:
            if isinstance(opened, zipfile.ZipFile):
                with opened.open(opened.filelist[start]) as member:
                    return member.read(size)
            with opened.open("rb") as file:
                file.seek(start)
                return file.read(size)

    def _find(self, name: str) -> tuple[int, int, int] | None:
        query = "SELECT archive, start, size FROM members WHERE name = ?"
        with self._lock:
            rows: list[tuple[int, int, int]] = self._db.execute(
                query, (names.to_blob(posixpath.normpath(name)),)
            ).fetchall()
        return rows[0] if rows else None

    def _member(self, name: str) -> tuple[int, int, int]:
        if row := self._find(name):
            return row
        raise ReadError(f"cannot read {self.location(name)}: it is not in the archive")

    def _add(self, archive: str) -> None:
        number, location = len(self._opened), self._outer.location(archive)
        path = self._outer.fetch(archive, self._folder / f"{number}.fetched")
        limit = _Limit(location, path.stat().st_size, self._max_unpacked_gb)
        with path.open("rb") as file:
            start = file.read(8)
        decompressor = next((each for magic, each in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        with contextlib.ExitStack() as stack:
            opened: zipfile.ZipFile | Path
            copy = None
            if names.ends(archive, (".zip",)):
                opened = self._stack.enter_context(zipfile.ZipFile(path))
                members = _zip_members(opened)
            elif decompressor:  # such a tar cannot be read out of order, so it is copied as it is listed
                opened = self._folder / f"{number}.tar"
                copy = _Copy(stack.enter_context(decompressor(path)), stack.enter_context(opened.open("wb")), limit)
                tar = stack.enter_context(tarfile.open(fileobj=cast(IO[bytes], copy), mode="r|", encoding="utf-8"))
                members = self._tar_members(tar, self.mounts[archive])
            else:
                opened, tar = path, stack.enter_context(tarfile.open(path, "r:", encoding="utf-8"))
                members = self._tar_members(tar, self.mounts[archive])
            self._opened.append((archive, opened))
            total = 0
            for name, position, size in members:
                limit.check(total := total + size)
                row = names.to_blob(self.mounts[archive] + _inside(name, location)), number, position, size
                self._db.execute("INSERT OR REPLACE INTO members VALUES (?, ?, ?, ?)", row)
            while copy and copy.read(1 << 16):  # the checksum comes last
                pass
        if isinstance(opened, Path):
            _check_end(opened, tar.offset)

    def _tar_members(self, tar: tarfile.TarFile, mount: str) -> Iterator[Member]:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or tarfile keeps every header
            if member.issparse():
                raise ValueError(f"{member.name!r} is stored as a sparse file")
            if member.isfile():
                yield member.name, member.offset_data, member.size
            elif member.islnk() or member.issym():  # followed only to an earlier file of the same archive
                folder = posixpath.dirname(member.name) if member.issym() else ""
                target = self._find(mount + posixpath.join(folder, member.linkname))
                if target and target[0] == len(self._opened) - 1:
                    yield member.name, target[1], target[2]

    @contextlib.contextmanager
    def _damage(self, location: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise ReadError(f"cannot unpack {location}: {getattr(error, 'strerror', None) or error}") from error


class _Limit:
    def __init__(self, location: str, packed: int, gigabytes: float | None) -> None:
        self._location = location
        self._most = gigabytes * 1e9 if gigabytes else max(_MOST_GROWTH * packed, _ALWAYS_ALLOWED_BYTES)

    def check(self, unpacked: int) -> None:
        if unpacked > self._most:
            raise ReadError(
                f"{self._location} unpacks to more than its limit of {self._most / 1e9:.3g} GB; "
                "if you trust it, raise --max-unpacked-gb"
            )


class _Copy:
    """A stream that writes down what is read from it."""

    def __init__(self, source: IO[bytes], target: IO[bytes], limit: _Limit) -> None:
        self._source, self._target, self._limit = source, target, limit

    def read(self, size: int) -> bytes:
        self._target.write(chunk := self._source.read(size))
        self._limit.check(self._target.tell())
        return chunk


def _check_end(path: Path, offset: int) -> None:
    """tarfile takes a damaged or missing header for the end of the archive, which is a block of zeros."""
    with path.open("rb") as file:
        file.seek(offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"it is damaged or cut off at byte {offset:,}")


def _zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    for position, member in enumerate(archive.filelist):
        name = member.filename
        if not member.flag_bits & _UTF8_FLAG:  # the name is in the bytes that it had on disk, so read it like one
            name = name.encode("cp437").decode(errors="surrogateescape")
        if not name.endswith(("/", "\\")):
            yield name, position, member.file_size


def _inside(name: str, archive: str) -> str:
    path = name.replace("\\", "/")
    if ".." in path.split("/") or re.match(r"/|[A-Za-z]:/", path):
        raise ReadError(f"{archive} is refused, since the name {name!r} leads out of it; pack it again from inside")
    return posixpath.normpath(path)
