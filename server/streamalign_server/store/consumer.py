"""The log as its writer sees it: read in order, count attempts, report, trim. Every write is fenced."""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from streamalign_server.errors import LeaseLostError, LogError, LostLogError
from streamalign_server.settings import ServerSettings
from streamalign_server.store import broadcast, events
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.connection import Redis
from streamalign_server.store.lease import Lease
from streamalign_server.store.log import LOST, Entry, Log
from streamalign_server.store.published import Published
from streamalign_server.store.reports import Record

_REPORTS_LOST = "a failover of Redis lost the last reports, so it starts again from its checkpoint"


@dataclass(frozen=True)
class Delivery(Entry):
    version: int
    record: Record  # the report so far: queued, or the outcome of an earlier run
    is_replay: bool
    is_last: bool


@dataclass(frozen=True)
class Outcome:
    version: int
    size: int
    record: Record
    failed_batch: bytes | None = None


class Consumer:
    def __init__(self, log: Log, lease: Lease, settings: ServerSettings) -> None:
        self._log, self._lease, self._settings = log, lease, settings
        self._client, self._key = log.client, log.key
        self._crashes: dict[int | str, int] = {}

    def read(self, current: Checkpoint, reported: int) -> Delivery | None:
        """The entry after `current`, if there is one. This writer knows of reports up to `reported`."""
        after = current.version
        self._log.reached(after)
        position = self._log.position()
        self._lease.check()
        if position.done < reported:
            _check_history(current, self._log.report(after))
            raise LeaseLostError(_REPORTS_LOST)
        if position.head == after:
            return None
        version = after + 1
        entries, reports = self._safely_read(version)
        last, record = (json.loads(each or "{}") for each in reports)
        _check_history(current, last)
        if not entries and self._log.position().head == after:
            return None  # it was never acknowledged, and went in a failover
        found = int(entries[0][0].split(b"-")[0]) if entries else position.head + 1
        if found != version:
            self._lease.check()  # a successor trims what this learner has yet to read
            raise LogError(
                f"the log has a gap: versions {version} to {found - 1} are in neither Redis nor a readable checkpoint. "
                "They were trimmed or evicted, or this is not the data directory that learned them"
            )
        entry, record = Entry.of(entries[0][1]), {"version": version, **record}
        is_replay, is_last = version <= position.done, version == position.head
        return Delivery(entry.kind, entry.data, entry.size, entry.is_old, version, record, is_replay, is_last)

    def _safely_read(self, version: int) -> list[Any]:
        """The entry, and the reports of it and the one before. One wait covers the whole queue."""

        def read(batch: Redis) -> Redis:
            batch.xrange(self._key("log"), f"{version}-0", count=1).hmget(self._key("reports"), version - 1, version)
            return batch.hget(self._key("meta"), "head")

        if version <= self._log.floor:
            return list(read(self._client.pipeline(transaction=False)).execute()[:2])
        *found, head = self._log.confirmed(read)
        self._log.reached(int(head or 0))
        return found

    @contextlib.contextmanager
    def attempting(self, version: int | str) -> Iterator[int]:
        """Yields how often this entry, or this step of relearning, has ended a writer.

        The attempt counts as one more until it is over.
        """
        if version not in self._crashes:  # it is there if Redis failed during the last attempt, which was no crash
            self._crashes[version] = int(self._client.hget(self._key("crashes"), version) or 0)
        key, crashes = self._key("crashes"), self._crashes[version]
        with self._lease.fenced() as transaction:
            transaction.hset(key, mapping={version: crashes + 1, "open": version})  # `Lease` may take it back
        try:
            yield crashes
            if isinstance(version, str):  # a step gets no report, and runs again after any later crash
                crashes = 0
        finally:
            with self._lease.fenced() as transaction:
                transaction.hset(key, version, crashes).hdel(key, "open", *([] if crashes else [version]))
            del self._crashes[version]

    def suspect(self, outcomes: Sequence[Outcome]) -> None:
        """Count one attempt against each of these entries, since together they led to a failure."""
        with self._lease.fenced() as transaction:
            for outcome in outcomes:
                transaction.hset(self._key("crashes"), outcome.version, 1)

    def report(self, outcomes: Sequence[Outcome], version: int, published: Published | None) -> None:
        """Reports and what is published appear together, so whoever sees `applied` can predict with it."""
        done = self._log.position().done
        if outcomes and outcomes[0].version > done + 1:
            raise LeaseLostError(_REPORTS_LOST)
        fresh = [outcome for outcome in outcomes if outcome.version > done]  # a lost reply must not count twice
        with self._lease.fenced() as transaction:
            for outcome in fresh:
                transaction.hset(self._key("reports"), outcome.version, json.dumps(outcome.record))
                transaction.hdel(self._key("crashes"), outcome.version)
                events.announce(self._log, "update", outcome.version, transaction)
                if outcome.record["status"] == "failed":
                    transaction.zadd(self._key("failed"), {outcome.version: outcome.version})
                if outcome.failed_batch:
                    transaction.hset(self._key("failed_batches"), outcome.version, outcome.failed_batch)
                    transaction.hincrby(self._key("meta"), "failures", 1)
            if fresh:
                transaction.hset(self._key("meta"), "done", version)
                transaction.hincrby(self._key("meta"), "queued_bytes", -sum(outcome.size for outcome in fresh))
            if published:
                broadcast.send(published, self._log, transaction)
                transaction.hset(self._key("meta"), mapping={"published": version, "edition": uuid.uuid4().hex})
                transaction.xadd(self._log.news, {"model": self._log.model_id}, maxlen=64, approximate=False)

    def trim(self, newest_checkpoint: int, oldest_checkpoint: int) -> None:
        """Drop what no replay can need. Outcomes are part of a replay, so reports outlive their entries."""
        expired = int(self._client.hget(self._key("meta"), "expired") or 0)
        expire = min(oldest_checkpoint, newest_checkpoint - self._settings.report_window)
        kept = sorted(map(int, self._client.hkeys(self._key("failed_batches"))))
        with self._lease.fenced() as transaction:
            transaction.xtrim(self._key("log"), minid=f"{oldest_checkpoint + 1}-0", approximate=False)
            notes = {"checkpoint_version": newest_checkpoint, "checkpoint_time": time.time()}
            transaction.hset(self._key("meta"), mapping=notes)
            if surplus := kept[: -self._settings.failed_kept]:
                transaction.hdel(self._key("failed_batches"), *surplus)
            if expire > expired:
                self._expire(transaction, range(expired + 1, expire + 1))

    def _expire(self, transaction: Redis, versions: range) -> None:
        if keys := [key for key in self._client.hmget(self._key("keys_by_version"), list(versions)) if key]:
            transaction.hdel(self._key("keys"), *keys)
        for name in ("reports", "keys_by_version", "failed_batches"):
            transaction.hdel(self._key(name), *versions)
        transaction.zremrangebyscore(self._key("failed"), 0, versions[-1])
        transaction.hset(self._key("meta"), "expired", versions[-1])


def _check_history(current: Checkpoint, report: Record | None) -> None:
    if not current.follows(report):
        raise LostLogError(f"version {current.version} in the log is not the one that was learned: {LOST}")
