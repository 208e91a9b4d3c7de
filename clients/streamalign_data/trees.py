"""Trees of files: a folder on disk, or a prefix in an object store."""

import contextlib
import glob
import io
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from streamalign_data import names
from streamalign_data.errors import ReadError

_SILENT_SECONDS = 120


class Tree(ABC):
    """Its methods raise ReadError, and may be called from any thread."""

    @abstractmethod
    def walk(self) -> Iterator[str]:
        """The name of every file that is not hidden, in any order."""

    @abstractmethod
    def location(self, name: str = "") -> str: ...

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    def size(self, name: str) -> int:
        """In bytes, or 0 where asking would cost as much as reading."""
        return 0

    def open(self, name: str) -> IO[bytes]:
        return io.BytesIO(self.read(name))


class Folder(Tree):
    def __init__(self, root: Path) -> None:
        self.root = root

    def walk(self) -> Iterator[str]:
        return self._walk("", ())

    def location(self, name: str = "") -> str:
        return str(self.root / name)

    def exists(self, name: str) -> bool:
        return os.path.isfile(self.root / name)  # noqa: PTH113 (Path.is_file raises on a name that is too long)

    def read(self, name: str) -> bytes:
        with self.open(name) as file, reading(self.location(name)):
            return file.read()

    def size(self, name: str) -> int:
        with reading(self.location(name)):
            return (self.root / name).stat().st_size

    def open(self, name: str) -> IO[bytes]:
        with reading(self.location(name)):
            return (self.root / name).open("rb")

    def glob(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern, root_dir=self.root))  # noqa: PTH207 (Path.glob takes hidden files)

    def fetch(self, name: str, _scratch: Path) -> Path:
        return self.root / name

    def _walk(self, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = (self.root / prefix).resolve()
        if real in above:  # a link that leads back up
            return
        with reading(self.location(prefix)), os.scandir(real) as children:
            for child in children:
                if not names.is_hidden(child.name):
                    name = prefix + child.name
                    is_folder = Path(child).is_dir() if child.is_symlink() else child.is_dir()  # a link may be a loop
                    yield from self._walk(f"{name}/", (*above, real)) if is_folder else [name]


class Bucket(Tree):
    """Whatever fsspec reaches. Credentials are those that the store's own package finds."""

    def __init__(self, url: str) -> None:
        self._url = names.without_query(url)
        self._query = url.removeprefix(self._url)

    def walk(self) -> Iterator[str]:
        if self._url.startswith(("http://", "https://")):
            raise ReadError(f"{self.location()} cannot be listed; give the URL of an archive or a manifest")
        with self._connected("") as (store, root):
            found = store.find(root)
        relative = (path.removeprefix(root).strip("/") for path in found if not path.endswith("/"))
        return (name for name in relative if name and not any(map(names.is_hidden, name.split("/"))))

    def location(self, name: str = "") -> str:
        return names.without_secrets(self._address(name))

    def exists(self, name: str) -> bool:
        with self._connected(name) as (store, path):
            return bool(store.isfile(path))

    def read(self, name: str) -> bytes:
        with self._connected(name) as (store, path):
            return bytes(store.cat_file(path))

    def glob(self, pattern: str) -> list[str]:
        with self._connected(pattern) as (store, path):
            return sorted(map(posixpath.basename, store.glob(path)))

    def fetch(self, name: str, scratch: Path) -> Path:
        with self._connected(name) as (store, path):
            store.get_file(path, str(scratch))
        return scratch

    def _address(self, name: str) -> str:
        if not name:
            return self._url
        url, name = self._url.removesuffix("/"), posixpath.normpath(name)
        while name.startswith("../") and "/" in url.partition("://")[2]:
            url, name = url.rpartition("/")[0], name.removeprefix("../")
        return f"{url}/{name}"

    @contextlib.contextmanager
    def _connected(self, name: str) -> Iterator[tuple[Any, str]]:
        import fsspec

        location, url = self.location(name), self._address(name) + self._query
        if "::" in url:  # fsspec would go on to another protocol
            raise ReadError(f"cannot read {location}: a URL may not hold '::'")
        try:
            yield fsspec.url_to_fs(url, **_http_options() if url.startswith(("http://", "https://")) else {})
        except FileNotFoundError as error:
            raise ReadError(f"cannot read {location}: it does not exist, or cannot be reached") from error
        except Exception as error:  # each store's package has errors of its own
            reason = names.without_secrets(str(error)) or type(error).__name__
            raise ReadError(f"cannot read {location}: {reason}") from error


def _http_options() -> dict[str, Any]:
    """aiohttp would give a whole download five minutes, and ignore HTTPS_PROXY."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


@contextlib.contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ReadError(f"cannot read {location}: {getattr(error, 'strerror', None) or error}") from error
