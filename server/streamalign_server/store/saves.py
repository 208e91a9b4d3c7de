"""Where checkpoints and snapshots lie: on disk for a single server, in Redis with separate roles."""

from pathlib import Path
from typing import Literal, Protocol

from streamalign import storage
from streamalign_server.store.lease import Lease
from streamalign_server.store.log import Log

Kind = Literal["checkpoints", "snapshots"]
_PART_BYTES = 32 << 20  # Redis takes no value above 512 MiB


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
        storage.write_atomically(Path(self.name(kind, version)), data)

    def remove(self, kind: Kind, version: int) -> None:
        Path(self.name(kind, version)).unlink(missing_ok=True)

    def set_aside(self, kind: Kind, version: int) -> None:
        (path := Path(self.name(kind, version))).replace(path.with_suffix(".damaged"))


class RedisSaves:
    def __init__(self, log: Log, lease: Lease) -> None:
        self._log, self._lease = log, lease

    def versions(self, kind: Kind) -> list[int]:
        return [int(each) for each in self._log.client.zrange(self._log.key(kind), 0, -1)]

    def name(self, kind: Kind, version: int) -> str:
        return self._log.key(f"{kind}:{version}")

    def read(self, kind: Kind, version: int) -> bytes:
        return b"".join(self._log.client.lrange(self.name(kind, version), 0, -1))

    def write(self, kind: Kind, version: int, data: bytes) -> None:
        with self._lease.fenced() as transaction:
            transaction.delete(self.name(kind, version))
            for start in range(0, len(data), _PART_BYTES):
                transaction.rpush(self.name(kind, version), memoryview(data)[start : start + _PART_BYTES])
            transaction.zadd(self._log.key(kind), {version: version})

    def remove(self, kind: Kind, version: int) -> None:
        with self._lease.fenced() as transaction:
            transaction.zrem(self._log.key(kind), version)
            transaction.delete(self.name(kind, version))

    def set_aside(self, kind: Kind, version: int) -> None:
        with self._lease.fenced() as transaction:
            transaction.zrem(self._log.key(kind), version)
            transaction.rename(self.name(kind, version), f"{self.name(kind, version)}:damaged")


def catch_up(saves: Saves, other: Saves) -> None:
    """After a change of role, the newest checkpoint is in the other place."""
    ours, theirs = saves.versions("checkpoints"), other.versions("checkpoints")
    if theirs and (not ours or theirs[-1] > ours[-1]):
        kinds: tuple[Kind, ...] = ("snapshots", "checkpoints")
        for kind in kinds:
            for version in other.versions(kind):
                saves.write(kind, version, other.read(kind, version))
