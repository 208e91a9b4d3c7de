"""The log as its clients see it: append once, and read what became of an entry.

Keys under `streamalign:{name}:`, and for a named model under `streamalign:{name}:model:{model_id}:`
  log        stream of entries; entry v has the id `v-0`, and lists the images that it names with their bytes
  meta       identity, head (last accepted version), done (last reported), queued_bytes and the learner's notes
  reports    version → report
  keys       idempotency key → version and content digest; `keys_by_version` lets them expire
  failed     versions that failed; `failed_batches` keeps their entries
  snapshot   what the writer last published; store/broadcast.py has its `parts`
  news       the ids of models that have news; it only saves polling
"""

import contextlib
import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import redis

from streamalign import storage
from streamalign.errors import StorageError
from streamalign.model.changes import Change
from streamalign_server.errors import (
    DeletedError,
    KeyReusedError,
    LogError,
    LostLogError,
    OverloadedError,
    UnavailableError,
)
from streamalign_server.store.accepted import Accepted
from streamalign_server.store.connection import Redis
from streamalign_server.store.entries import Learn, Relearn
from streamalign_server.store.identity import Identity

Record = dict[str, Any]
ITEMS_SHOWN = 5
_SAVES = ("checkpoints", "spares", "snapshots", "images")
_OF_THE_SERVER = ("model:", "models", "deleted", "news", "bundles")
LOST = (
    "Redis lost acknowledged writes, as when its file is cut short. Restore it, or start once with --new-log to go on "
    "from what is left"
)

# XADD is the first write and the only one that can fail, so a failed script leaves nothing behind.
_APPEND = """
local log, meta, reports, keys, keys_by_version, news, claim = unpack(KEYS)
local stamp, floor, limit, key, digest, kind, entry, report, model_id, images, bytes = unpack(ARGV)
local state = redis.call('HMGET', meta, 'model_id', 'head', 'queued_bytes', 'fault')
if state[1] ~= stamp or tonumber(state[2]) < tonumber(floor) then return {'changed'} end
local known = key ~= '' and redis.call('HGET', keys, key)
if known then return {'known', known} end
if state[4] then return {'fault', state[4]} end
local queued = tonumber(state[3])
if queued > 0 and queued + bytes > tonumber(limit) then return {'full'} end
if claim and redis.call('EXISTS', claim) == 0 then return {'unclaimed'} end
local version = string.format('%d', state[2] + 1)
redis.call('XADD', log, version .. '-0', 'kind', kind, 'entry', entry, 'images', images, 'bytes', bytes)
redis.call('HSET', meta, 'head', version)
redis.call('HINCRBY', meta, 'queued_bytes', bytes)
if kind == 'relearn' then redis.call('HSET', meta, 'relearn_asked', version) end
if claim then redis.call('DEL', claim) end
redis.call('HSET', reports, version, report)
if key ~= '' then
  redis.call('HSET', keys, key, version .. ':' .. digest)
  redis.call('HSET', keys_by_version, version, key)
end
redis.call('XADD', news, 'MAXLEN', 64, '*', 'model', model_id)
return {'added', version}
"""
_NAMED_IMAGES = """
local named = {}
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do named[#named + 1] = entry[2][6] end
return table.concat(named, ' ')
"""
# The keys after the third were left by an earlier log. Its entries are set aside.
_CREATE = """
local meta, log, lost = unpack(KEYS, 1, 3)
if redis.call('EXISTS', meta) == 1 then return end
if redis.call('EXISTS', log) == 1 then redis.call('RENAME', log, lost) end
for at = 4, #KEYS do redis.call('UNLINK', KEYS[at]) end
redis.call('HSET', meta, unpack(ARGV))
"""


@dataclass(frozen=True)
class Position:
    head: int
    done: int
    queued_bytes: int
    published: int
    failures: int
    checkpoint_version: int
    checkpoint_time: float
    fault: str  # why the learner cannot go on at all
    trouble: str  # what the learner is retrying
    notes: dict[str, str]  # all of `meta`


@dataclass(frozen=True)
class Entry:
    kind: str
    data: bytes
    size: int  # with its images
    is_old: bool  # of format 1 or 2, whose corrections did less

    @classmethod
    def of(cls, fields: dict[bytes, bytes]) -> "Entry":
        data = fields[b"entry"]
        return cls(fields[b"kind"].decode(), data, int(fields.get(b"bytes", len(data))), b"bytes" not in fields)


@dataclass(frozen=True)
class Ticket:
    """What makes a request the same when it comes again."""

    key: str
    digest: str

    @classmethod
    def of(cls, key: str, *content: object) -> "Ticket":
        return cls(_hash(key), _hash(json.dumps(content)))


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


class Log:
    def __init__(self, keyspace: Keyspace, model_id: str, accepted: Accepted | None = None) -> None:
        self.client, self.key, self.name, self.model_id = keyspace.client, keyspace.key, keyspace.name, model_id
        self.news, self.server, self.confirmed = keyspace.news, keyspace.server, keyspace.confirmed
        self._accepted, self._lock = accepted, threading.Lock()
        self.floor = accepted.read() if accepted else 0  # a version that the log is known to have reached

    def position(self) -> Position:
        if refusal := self.client.refusal:
            raise redis.ConnectionError(refusal)
        floor = self.floor
        meta = {name.decode(): value.decode() for name, value in self.client.hgetall(self.key("meta")).items()}
        if "model_id" not in meta:
            if self.client.sismember(f"{self.server}deleted", self.model_id):
                raise DeletedError("this model was deleted")
            raise LostLogError("Redis has no log of this model any more: it was flushed, or restarted without its data")
        if (found := meta["model_id"]) not in (self.model_id, stamp(self.model_id, 2), stamp(self.model_id)):
            is_newer = found.startswith(self.model_id)
            advice = "upgrade StreamAlign to read it" if is_newer else f"not {self.model_id}"
            raise LostLogError(f"the log {self.name!r} in Redis belongs to model {found}; {advice}")
        if int(meta["head"]) < floor:
            raise LostLogError(f"the log ends at version {meta['head']} but had reached {floor}: {LOST}")
        if not self.client.waits:  # or else the last entries may be unacknowledged, and may go in a crash
            self.reached(int(meta["head"]))
        return Position(
            head=int(meta["head"]),
            done=int(meta["done"]),
            queued_bytes=int(meta["queued_bytes"]),
            published=int(meta.get("published", -1)),
            failures=int(meta.get("failures", 0)),
            checkpoint_version=int(meta.get("checkpoint_version", 0)),
            checkpoint_time=float(meta.get("checkpoint_time", 0)),
            fault=meta.get("fault", ""),
            trouble=meta.get("trouble", ""),
            notes=meta,
        )

    def note(self, name: str) -> str:
        return str((self.client.hget(self.key("meta"), name) or b"").decode())

    def check_current(self) -> None:
        if self.client.hget(self.key("meta"), "model_id") != stamp(self.model_id).encode():
            self.position()
            raise LogError("the log is in an older format until a learner of this release leads it; stop the old one")

    def room(self, wanted: int) -> int:
        """Bytes for one kind of image. All models together get a fifth of a `maxmemory`; the logs need the rest."""
        if not self._maxmemory:
            return wanted
        return min(wanted, self._maxmemory // 5 // (1 + int(self.client.hlen(f"{self.server}models"))))

    @cached_property
    def _maxmemory(self) -> int:
        return int(self.client.info("memory").get("maxmemory", 0))

    def reached(self, version: int) -> None:
        with self._lock:
            if version > self.floor:
                self.floor = version
                if self._accepted:
                    self._accepted.write(version)

    def entry(self, version: int) -> Entry | None:
        found = self.client.xrange(self.key("log"), f"{version}-0", f"{version}-0")
        return Entry.of(found[0][1]) if found else None

    def is_whole(self, after: int, last: int) -> bool:
        return all(map(self.entry, range(after + 1, last + 1)))

    def append(
        self,
        entry: Change,
        ticket: Ticket | None,
        max_queued_bytes: int,
        claim: str | None = None,
        if_version: int | None = None,
    ) -> tuple[int, bool]:
        """The entry's version, and whether it was there already. Entry and key are written in one atomic step.

        The entry takes over the `claim` on its images.
        """
        data, images = storage.dumps(entry), entry.images if isinstance(entry, Learn) else ()
        record = queued(entry) | {"accepted": time.time(), "details": _details(entry)}
        record |= {} if if_version is None else {"if_version": if_version}
        key, digest = (ticket.key, ticket.digest) if ticket else ("", "")
        keys = [
            *map(self.key, ("log", "meta", "reports", "keys", "keys_by_version")),
            self.news,
            *filter(None, [claim]),
        ]
        arguments = (
            *(stamp(self.model_id), self.floor, max_queued_bytes, key, digest, entry.kind, data, json.dumps(record)),
            *(self.model_id, " ".join(each.digest for each in images), len(data) + sum(each.size for each in images)),
        )
        ((outcome, *rest),) = self.confirmed(lambda batch: batch.eval(_APPEND, len(keys), *keys, *arguments))
        if outcome == b"added":
            self.reached(int(rest[0]))
            return int(rest[0]), False
        if outcome == b"known":
            return _version_for(rest[0], digest), True
        if outcome == b"full":
            raise queue_full(max_queued_bytes)
        if outcome == b"unclaimed":
            raise UnavailableError("the image store took too long over these files; send them again")
        self.check_current()
        raise LogError(self.position().fault or "the log changed during the request")

    def find(self, ticket: Ticket) -> int | None:
        if known := self.client.hget(self.key("keys"), ticket.key):
            (known,) = self.confirmed(lambda batch: batch.hget(self.key("keys"), ticket.key))
        return _version_for(known, ticket.digest) if known else None

    def report(self, version: int) -> Record | None:
        stored = self.client.hget(self.key("reports"), version)
        return {"version": version, **json.loads(stored)} if stored else None

    def reports(self, status: str | None, limit: int, before: int) -> list[Record]:
        """The latest first."""
        position = self.position()
        last, first = (
            position.done if status == "applied" else position.head,
            position.done if status == "queued" else 0,
        )
        versions = list(range(min(last, before - 1), first, -1)[:limit])
        if status == "failed":
            versions = [int(each) for each in self.client.zrevrangebyscore(self.key("failed"), before - 1, 0, 0, limit)]
        stored = self.client.hmget(self.key("reports"), versions) if versions else []
        found = [{"version": at, **json.loads(each)} for at, each in zip(versions, stored, strict=True) if each]
        return [each for each in found if status in (None, each["status"])]

    def failed_batches(self) -> dict[int, Learn]:
        """By version. One that failed because it was damaged is left out."""
        found = {}
        for version, stored in self.client.hgetall(self.key("failed_batches")).items():
            with contextlib.suppress(StorageError):
                found[int(version)] = storage.loads(Learn, stored, "a failed batch")
        return found

    def named_images(self) -> set[str]:
        """The digests in all entries that are not trimmed yet."""
        return set(self.client.eval(_NAMED_IMAGES, 1, self.key("log")).decode().split())


def stamp(model_id: str, format_: int = storage.FORMAT) -> str:
    """Every release checks this before each write, so one that is already running stops when the format changes."""
    return f"{model_id} in format {format_}"


def stamped(identity: Identity) -> dict[str, str]:
    return {"identity": identity.model_dump_json(), "model_id": stamp(identity.model_id)}


def first_meta(identity: Identity, version: int) -> list[str]:
    """Fields and values, in turn."""
    fields = stamped(identity) | {"queued_bytes": "0"} | dict.fromkeys(("head", "done", "expired"), str(version))
    return [part for pair in fields.items() for part in pair]


def _details(entry: Change) -> Record:
    """What a change was about, in a few words. It has no image's name, which must go when the image does."""
    if isinstance(entry, Learn):
        return {"labels": Counter(entry.labels)}
    if isinstance(entry, Relearn):
        return {"learning": entry.setup.config.model_dump(mode="json")}
    details: Record = {}
    for name, value in getattr(entry, "settings", vars(entry)).items():
        if name == "marks":  # they go with their sample
            continue
        if isinstance(value, tuple):
            details |= {name: value[:ITEMS_SHOWN], "count": len(value)}
        elif not name.startswith("max_") and name != "vectors":
            details[name] = value
    return details


def queued(entry: Change) -> Record:
    return {"kind": entry.kind, "status": "queued", "samples": len(entry.labels) if isinstance(entry, Learn) else 0}


def queue_full(limit: int) -> OverloadedError:
    return OverloadedError(
        f"the batches waiting to be learned fill max_queued_bytes ({limit:,}); send this again later"
    )


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _version_for(known: bytes, digest: str) -> int:
    version, _, stored = known.decode().partition(":")
    if stored != digest:
        raise KeyReusedError(f"this Idempotency-Key was used for other content, at version {version}; use a new key")
    return int(version)
