"""Finds bundles by name and by id: the shipped ones, the operator's, the data directory's, and another process's."""

import contextlib
import threading
import time
import weakref
from pathlib import Path

import redis

from streamalign import storage
from streamalign.bundle import DEFAULT_NAME, NAMES, Bundle, read_manifest
from streamalign.errors import ConfigError
from streamalign_server.errors import UnavailableError
from streamalign_server.settings import ServerSettings
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.keyspace import Keyspace
from streamalign_server.store.saves import PART_BYTES

PATIENCE = 20  # seconds that a start or a request waits for another process's bundle
_LENT_SECONDS = 300


class Bundles:
    """A process that lacks a bundle asks for it in Redis, and one that has it lends it there for a while."""

    def __init__(
        self, settings: ServerSettings, keyspace: Keyspace, folder: DataDir | None, keeps: bool = True
    ) -> None:
        self._client, self._key, self._folder, self._keeps = keyspace.client, keyspace.key, folder, keeps
        self._loaded, self._lock = weakref.WeakValueDictionary[str, Bundle](), threading.Lock()
        named = {name: Path(name) for name in NAMES} | settings.bundles
        self._ids = {name: read_manifest(path).id for name, path in named.items()}
        self._paths = {self._ids[name]: path for name, path in named.items()}
        self.asked = read_manifest(settings.bundle).id if settings.bundle else None
        self._paths |= {self.asked: settings.bundle} if self.asked and settings.bundle else {}
        self.default = self.asked or self._ids[DEFAULT_NAME]
        self._others: dict[str, str] = {}

    def names(self) -> dict[str, str]:
        """Ids by name, with the names that other processes had given at the last `exchange`."""
        return self._others | self._ids

    def id_of(self, name: str | None) -> str:
        """Without a name, that of the server's own."""
        if name is None:
            return self.default
        if name not in self.names():
            self._hear_names()
        if name not in (names := self.names()):
            raise ConfigError(
                f"there is no bundle named {name!r}; use {', '.join(names)}, or name a folder in the server's `bundles`"
            )
        return names[name]

    def load(self, id_: str, patience: float = 0) -> Bundle:
        with self._lock:
            path = self._on_disk().get(id_) or self._paths.get(id_)
            if bundle := self._loaded.get(id_) or self._lent(id_):
                return self._loaded.setdefault(id_, bundle)
            try:
                if path:
                    return self._loaded.setdefault(id_, Bundle.load(path))
            except ConfigError:  # a shipped one that did not download
                if not self._client.sismember(self._key("bundles:kept"), id_):
                    raise
        self._client.sadd(self._key("bundles:wanted"), id_)
        deadline = time.monotonic() + patience
        while not self._client.exists(self._key(f"bundles:{id_}")):
            if time.monotonic() > deadline:
                raise UnavailableError(f"no learner has sent the bundle {id_} yet; start one, or give that bundle here")
            time.sleep(0.2)
        return self.load(id_)

    def keep(self, bundle: Bundle) -> None:
        """A data directory needs nothing outside it."""
        with self._lock:
            if self._folder and self._keeps and bundle.manifest.id not in self._on_disk():
                bundle.save(self._folder.new_bundle(bundle.manifest.id))

    def idle(self) -> set[str]:
        """Those in the data directory that no engine has."""
        return self._on_disk().keys() - set(self._loaded)

    def remove(self, ids: set[str]) -> None:
        with self._lock:
            for id_ in ids & self.idle():
                assert self._folder
                self._client.srem(self._key("bundles:kept"), id_)
                self._folder.remove_bundle(self._on_disk()[id_])

    def exchange(self) -> None:
        """Tell other processes what this one has, and lend what they ask for."""
        self._hear_names()
        if not self._folder:
            return
        kept, wanted = self._key("bundles:kept"), self._key("bundles:wanted")
        if news := dict(self._ids.items() - self._others.items()):
            self._client.hset(self._key("bundles:names"), mapping=news)
        for id_ in self._on_disk():
            self._client.sadd(kept, id_)  # Redis logs no write that changes nothing
        for id_ in {*map(bytes.decode, self._client.smembers(wanted))} & {*self._on_disk(), *self._paths}:
            self._client.srem(wanted, id_)
            data, key = memoryview(storage.dumps(self.load(id_))), self._key(f"bundles:{id_}")
            parts = (data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES))
            self._client.pipeline().delete(key).rpush(key, *parts).expire(key, _LENT_SECONDS).execute()

    def _hear_names(self) -> None:
        found = self._client.hgetall(self._key("bundles:names"))
        self._others = {name.decode(): id_.decode() for name, id_ in found.items()}

    def _on_disk(self) -> dict[str, Path]:
        return self._folder.bundles() if self._folder else {}

    def _lent(self, id_: str) -> Bundle | None:
        with contextlib.suppress(redis.RedisError):
            if parts := self._client.lrange(self._key(f"bundles:{id_}"), 0, -1):
                return storage.loads(Bundle, b"".join(parts), f"the bundle {id_} in Redis")
        return None
