"""The log as its clients see it: append once, and read what became of an entry."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass
from functools import cached_property

import redis

from streamalign import storage
from streamalign.errors import StorageError
from streamalign.model.changes import Change
from streamalign_server.errors import (
    DeletedError,
    LogError,
    LostLogError,
    OverloadedError,
    UnavailableError,
)
from streamalign_server.store.accepted import Accepted
from streamalign_server.store.entries import Learn, Relearn
from streamalign_server.store.identity import Setup
from streamalign_server.store.keyspace import Keyspace, stamp
from streamalign_server.store.reports import Record, details_of, queued
from streamalign_server.store.tickets import Ticket, version_for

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
_RELEARNINGS = """
local found = {}
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do
  if entry[2][2] == 'relearn' then found[#found + 1] = entry[2][4] end
end
return found
"""
_NAMED_IMAGES = """
local named = {}
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do named[#named + 1] = entry[2][6] end
return table.concat(named, ' ')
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
        record = queued(entry) | {"accepted": time.time(), "details": details_of(entry)}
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
            return version_for(rest[0], digest), True
        if outcome == b"full":
            raise queue_full(max_queued_bytes)
        if outcome == b"unclaimed":
            raise UnavailableError("the image store took too long over these files; send them again")
        self.check_current()
        raise LogError(self.position().fault or "the log changed during the request")

    def find(self, ticket: Ticket) -> int | None:
        if known := self.client.hget(self.key("keys"), ticket.key):
            (known,) = self.confirmed(lambda batch: batch.hget(self.key("keys"), ticket.key))
        return version_for(known, ticket.digest) if known else None

    def report(self, version: int) -> Record | None:
        stored = self.client.hget(self.key("reports"), version)
        return {"version": version, **json.loads(stored)} if stored else None

    def reports(self, status: str | None, limit: int, before: int) -> list[Record]:
        """The latest first."""
        position = self.position()
        last = position.done if status == "applied" else position.head
        first = position.done if status == "queued" else 0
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

    def relearnings(self) -> list[Setup]:
        """What the entries that are not trimmed yet ask for."""
        found = self.client.eval(_RELEARNINGS, 1, self.key("log"))
        return [storage.loads(Relearn, each, "a log entry").setup for each in found]

    def named_images(self) -> set[str]:
        """The digests in all entries that are not trimmed yet."""
        return set(self.client.eval(_NAMED_IMAGES, 1, self.key("log")).decode().split())


def queue_full(limit: int) -> OverloadedError:
    return OverloadedError(
        f"the batches waiting to be learned fill max_queued_bytes ({limit:,}); send this again later"
    )
