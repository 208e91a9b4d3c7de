"""Where checkpoints and snapshots lie: on disk for a single server, in Redis with separate roles."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, Protocol

from streamalign import storage
from streamalign_server import disk
from streamalign_server.store.connection import Redis

Transactions = Callable[[], contextlib.AbstractContextManager[Redis]]
Kind = Literal["checkpoints", "spares", "snapshots"]  # a spare is a copy of a checkpoint that has no older one
PART_BYTES = 32 << 20  # Redis takes no value above 512 MiB


class Saves(Protocol):
    def versions(self, kind: Kind) -> list[int]:
        """Ascending."""

    def name(self, kind: Kind, version: int) -> str: ...

    def read(self, kind: Kind, version: int) -> bytes: ...

    def write(self, kind: Kind, version: int, data: bytes) -> None: ...

    def remove(self, kind: Kind, version: int) -> None: ...

    def set_aside(self, kind: Kind, version: int) -> None:
        """Keep it, under a name that is never read."""


class DiskSaves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def versions(self, kind: Kind) -> list[int]:
        return sorted(int(path.stem) for path in (self._folder / kind).glob("*.safetensors") if path.stem.isdecimal())

    def name(self, kind: Kind, version: int) -> str:
        return str(self._folder / kind / f"{version:012d}.safetensors")

    def read(self, kind: Kind, version: int) -> bytes:
        return Path(self.name(kind, version)).read_bytes()

    def write(self, kind: Kind, version: int, data: bytes) -> None:
        (self._folder / kind).mkdir(exist_ok=True)
        for leftover in (self._folder / kind).glob(".*.partial"):
            leftover.unlink()
        disk.require_room(self._folder, len(data))
        storage.write_atomically(Path(self.name(kind, version)), data)

    def remove(self, kind: Kind, version: int) -> None:
        Path(self.name(kind, version)).unlink(missing_ok=True)

    def set_aside(self, kind: Kind, version: int) -> None:
        (path := Path(self.name(kind, version))).replace(path.with_suffix(".damaged"))


class RedisSaves:
    def __init__(self, client: Redis, key: Callable[[str], str], transactions: Transactions) -> None:
        self._client, self._key, self._transaction = client, key, transactions

    def versions(self, kind: Kind) -> list[int]:
        return [int(each) for each in self._client.zrange(self._key(kind), 0, -1)]

    def name(self, kind: Kind, version: int) -> str:
        return self._key(f"{kind}:{version}")

    def read(self, kind: Kind, version: int) -> bytes:
        return b"".join(self._client.lrange(self.name(kind, version), 0, -1))

    def write(self, kind: Kind, version: int, data: bytes) -> None:
        with self._transaction() as transaction:
            transaction.delete(self.name(kind, version))
            for start in range(0, len(data), PART_BYTES):
                transaction.rpush(self.name(kind, version), memoryview(data)[start : start + PART_BYTES])
            transaction.zadd(self._key(kind), {version: version})

    def remove(self, kind: Kind, version: int) -> None:
        with self._transaction() as transaction:
            transaction.zrem(self._key(kind), version)
            transaction.delete(self.name(kind, version))

    def set_aside(self, kind: Kind, version: int) -> None:
        with self._transaction() as transaction:
            transaction.zrem(self._key(kind), version)
            if self._client.exists(name := self.name(kind, version)):
                transaction.rename(name, f"{name}:damaged")


def unfenced(client: Redis) -> Transactions:
    """For a log that has no writer yet."""

    @contextlib.contextmanager
    def transaction() -> Iterator[Redis]:
        with client.pipeline() as batch:
            yield batch
            batch.execute()

    return transaction


def catch_up(saves: Saves, other: Saves) -> None:
    """After a change of role, the newest checkpoint is in the other place."""
    ours, theirs = saves.versions("checkpoints"), other.versions("checkpoints")
    if theirs and (not ours or theirs[-1] > ours[-1]):
        kinds: tuple[Kind, ...] = ("snapshots", "spares", "checkpoints")
        for kind in kinds:
            for version in other.versions(kind):
                saves.write(kind, version, other.read(kind, version))
