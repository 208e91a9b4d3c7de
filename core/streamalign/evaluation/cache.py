"""Encoded images on disk, so that only the first evaluation of a data set runs the frozen encoder."""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from streamalign.config import LearningConfig
from streamalign.encoder.colours import colours
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.run import Backbone
from streamalign.encoder.taps import APPEARANCE
from streamalign.errors import InputError, StorageError
from streamalign.images import Region, read_image
from streamalign.model.engine import framing_of

logger = logging.getLogger(__name__)

_BATCH = 64
_SCHEME = b"7"  # change it when the decoder or the encoder would give other numbers


class File(Protocol):
    """A path, or anything else that has content."""

    def read_bytes(self) -> bytes: ...


@runtime_checkable
class Cropped(File, Protocol):
    """A file of which only a box may count."""

    def crop(self, content: bytes) -> Region | None: ...


class EncodingCache:
    """Keyed by a file's content, how it is decoded and the weights. Bundles that share a trunk share its output."""

    def __init__(self, folder: Path, backbone: Backbone, config: LearningConfig | None = None) -> None:
        config = config or LearningConfig()
        self._backbone, self._framing = backbone, framing_of(backbone, config)
        settings = (backbone.precision, backbone.int8_scheme, self._framing)
        self._blank = torch.empty(0) if config.good else backbone.hidden(backbone.blank(1))[0].cpu()
        self._trunk = _fingerprint(backbone.trunk, _SCHEME + repr(settings).encode())
        self._patches = _fingerprint(backbone.taps, self._trunk + bytes([APPEARANCE])) if config.good else None
        self._colours = hashlib.sha256(self._trunk + b"colours").digest()[:12]
        self._tail = _fingerprint(backbone.tail, self._trunk)
        self._needed = (self._patches, self._tail) if self._patches else (self._trunk,)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            (file := folder / "encodings.sqlite").touch(0o600)
            file.chmod(0o600)  # pictures can be recovered from it
            self._db = sqlite3.connect(file, timeout=60)
            self._db.execute("CREATE TABLE IF NOT EXISTS tensors (key BLOB PRIMARY KEY, data BLOB)")
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot use the cache in {folder} ({error}); remove it or choose another") from error

    def close(self) -> None:
        self._db.close()

    def add(self, paths: Sequence[File], advance: Callable[[int], None]) -> list[bytes | InputError]:
        """Encode what is missing. Returns each file's key, or why it cannot be read."""
        keys = []
        for start in range(0, len(paths), _BATCH):
            keys += self._add_batch(paths[start : start + _BATCH])
            advance(len(keys) - start)
        return keys

    def get(self, keys: Sequence[bytes]) -> Encoded:
        features, hues = self._read(self._tail, keys, torch.float32), self._read(self._colours, keys, torch.float16)
        if not self._patches:
            return Encoded(self._hidden(keys), features, colours=hues)
        return Encoded(features[:, :0], features, None, tuple(self._grid(self._patches + key) for key in keys), hues)

    def _add_batch(self, paths: Sequence[File]) -> list[bytes | InputError]:
        results: list[bytes | InputError] = []
        fresh, warnings = {}, []
        for path in paths:
            try:
                content = path.read_bytes()
                crop = path.crop(content) if isinstance(path, Cropped) else None
                key = hashlib.sha256(content + (repr(crop).encode() if crop else b"")).digest()
                if not all(self._has(prefix + key) for prefix in self._needed):
                    decoded = read_image(content, self._framing, crop=crop)
                    fresh[key] = decoded.learnable()
                    warnings += [f"{path} {decoded.warning}"] if decoded.warning else []
                results.append(key)
            except (OSError, InputError) as error:
                results.append(InputError(f"{path}: {error}"))
        if warnings:
            logger.warning(warnings[0])
        if fresh:
            self._encode(list(fresh), [*map(torch.from_numpy, fresh.values())])
        if lacking := [key for key in results if isinstance(key, bytes) and not self._has(self._tail + key)]:
            self._write(self._tail, lacking, self._backbone.features(self._hidden(lacking)))
        return results

    def _encode(self, keys: Sequence[bytes], images: list[Tensor]) -> None:
        self._write(self._colours, keys, torch.cat([colours(each[None]) for each in images]))
        if not self._patches:
            return self._write(self._trunk, keys, self._backbone.hidden(torch.stack(images)))
        features, grids = self._backbone.inspected(images)
        self._write(self._tail, keys, features)
        for key, grid in zip(keys, grids, strict=True):
            self._write(self._patches, [key], torch.cat([grid.new_tensor(grid.shape[:2]), grid.flatten()])[None])
        return None

    def _grid(self, key: bytes) -> Tensor:
        values = self._read(b"", [key], torch.float16)[0]
        return values[2:].view(int(values[0]), int(values[1]), -1)

    def _hidden(self, keys: Sequence[bytes]) -> Tensor:
        return self._read(self._trunk, keys, self._blank.dtype).view(len(keys), *self._blank.shape)

    def _has(self, key: bytes) -> bool:
        return self._db.execute("SELECT 1 FROM tensors WHERE key = ?", (key,)).fetchone() is not None

    def _read(self, prefix: bytes, keys: Sequence[bytes], dtype: torch.dtype) -> Tensor:
        rows = (self._db.execute("SELECT data FROM tensors WHERE key = ?", (prefix + key,)) for key in keys)
        return torch.frombuffer(bytearray().join(row.fetchone()[0] for row in rows), dtype=dtype).view(len(keys), -1)

    def _write(self, prefix: bytes, keys: Sequence[bytes], rows: Tensor) -> None:
        values = ((prefix + key, row.numpy().tobytes()) for key, row in zip(keys, rows.cpu(), strict=True))
        with self._db:  # a transaction that lasted while the encoder ran would lock other evaluations out
            self._db.executemany("INSERT OR REPLACE INTO tensors VALUES (?, ?)", values)


def _fingerprint(module: nn.Module, salt: bytes) -> bytes:
    digest = hashlib.sha256(salt)
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.digest()[:12]
