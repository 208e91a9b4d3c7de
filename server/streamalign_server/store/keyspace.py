"""A model's keys in Redis, and the start of its log.

Keys under `streamalign:{name}:`, and for a named model under `streamalign:{name}:model:{model_id}:`
  log        stream of entries; entry v has the id `v-0`, and lists the images that it names with their bytes
  meta       identity, head (last accepted version), done (last reported), queued_bytes and the learner's notes
  reports    version → report
  keys       idempotency key → version and content digest; `keys_by_version` lets them expire
  failed     versions that failed; `failed_batches` keeps their entries
  snapshot   what the writer last published; store/broadcast.py has its `parts`
  news       the ids of models that have news; it only saves polling
"""

from collections.abc import Callable
from typing import Any

from streamalign import storage
from streamalign_server.store.connection import Redis
from streamalign_server.store.identity import Identity

_SAVES = ("checkpoints", "spares", "snapshots", "images")
_OF_THE_SERVER = ("model:", "models", "deleted", "news", "bundles")
# The keys after the third were left by an earlier log. Its entries are set aside.
_CREATE = """
local meta, log, lost = unpack(KEYS, 1, 3)
if redis.call('EXISTS', meta) == 1 then return end
if redis.call('EXISTS', log) == 1 then redis.call('RENAME', log, lost) end
for at = 4, #KEYS do redis.call('UNLINK', KEYS[at]) end
redis.call('HSET', meta, unpack(ARGV))
"""


class Keyspace:
    """A server's own keys, which are the default model's too, or with `model_id` those of a named model."""

    def __init__(self, client: Redis, name: str, model_id: str | None = None) -> None:
        self.client, self.name, self.server = client, name, f"streamalign:{name}:"
        self.news, self._prefix = f"{self.server}news", f"{self.server}model:{model_id}:" if model_id else self.server

    def key(self, suffix: str) -> str:
        return self._prefix + suffix

    def confirmed(self, queue: Callable[[Redis], Redis]) -> list[Any]:
        """The replies to what `queue` adds to a pipeline, once no failover can take them back."""
        return list(self.client.confirm(queue(self.client.pipeline(transaction=False)), f"{self.server}confirmed"))

    def identity(self) -> Identity | None:
        stored = self.client.hget(self.key("meta"), "identity")
        return storage.parse(Identity, stored, f"the log {self.name!r} in Redis") if stored else None

    def needs_another_disk(self) -> bool:
        """Whether a learner is at work here, or has trimmed the log behind checkpoints that Redis does not hold."""
        head = int(self.client.hget(self.key("meta"), "head") or 0)
        trimmed = self.client.xlen(self.key("log")) < head and not self.client.exists(self.key("checkpoints"))
        return bool(trimmed or self.client.exists(self.key("lease")))

    def create(self, identity: Identity, version: int = 0, keep_saves: bool = False) -> Identity:
        """Start a log after `version`, unless one exists. Returns the identity of the one that does now."""
        kept = tuple(map(self.key, ("log:lost", *_OF_THE_SERVER, *(_SAVES if keep_saves else ()))))
        found = () if self.identity() else self.client.scan_iter(self.key("*"), count=1000)
        keys = [
            *map(self.key, ("meta", "log", "log:lost")),
            *(key for key in found if not key.decode().startswith(kept)),
        ]
        self.client.eval(_CREATE, len(keys), *keys, *first_meta(identity, version))
        return self.identity() or identity


def stamp(model_id: str, format_: int = storage.FORMAT) -> str:
    """Every release checks this before each write, so one that is already running stops when the format changes."""
    return f"{model_id} in format {format_}"


def stamped(identity: Identity) -> dict[str, str]:
    return {"identity": identity.model_dump_json(), "model_id": stamp(identity.model_id)}


def first_meta(identity: Identity, version: int) -> list[str]:
    """Fields and values, in turn."""
    fields = stamped(identity) | {"queued_bytes": "0"} | dict.fromkeys(("head", "done", "expired"), str(version))
    return [part for pair in fields.items() for part in pair]
