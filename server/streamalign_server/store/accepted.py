"""How far the log has been, noted outside Redis, which loads a file that was cut short without a word."""

import contextlib
import os
from pathlib import Path

from pydantic import BaseModel

from streamalign import storage
from streamalign.errors import StorageError

_BYTES = 64


class _Noted(BaseModel, extra="forbid"):
    format: int = storage.FORMAT
    version: int


class Accepted:
    """It may lag, and must never lead. So it is overwritten in place, with no fsync, and a fault is no error."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> int:
        try:
            return storage.parse(_Noted, storage.read_bytes(self._path), str(self._path)).version
        except storage.NewerFormatError:
            raise
        except StorageError:
            return 0

    def write(self, version: int) -> None:
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file,
        ):
            file.write(_Noted(version=version).model_dump_json().encode().ljust(_BYTES))
