"""When a writer saves a checkpoint, and what is cleared away behind it."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import redis

from streamalign_server.store import checkpoints, migration
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.consumer import Consumer
from streamalign_server.store.stored import Store
from streamalign_server.store.sweep import Sweeper
from streamalign_server.writer.apply import Applier

_SHARE = 0.1  # of a busy writer's time, that checkpoints may take
_IDLE_CHECKPOINT_SECONDS, _IDLE_SWEEP_SECONDS = 60, 20
_REWRITE_SECONDS = 10  # until it asks how a rewrite of Redis's file went
_thread = ThreadPoolExecutor(1, "saver")


class Saver:
    def __init__(self, store: Store, consumer: Consumer, applier: Applier, version: int, keep: str) -> None:
        self._store, self._settings, self._consumer, self._applier = store, store.settings, consumer, applier
        self.sweeper, self._keep = Sweeper(store), keep
        self._saved, self._saved_at, self._swept_at = version, time.monotonic(), 0.0
        self._work = self._cost = 0.0
        self._bytes, self.has_failed = 0, False
        self._saving: Future[int] | None = None
        self._rewrite: tuple[str, float] | None = None  # the run of Redis that was asked for one, and when to look
        self._purge_at: float | None = None
        self._worked_at, self._has_passing_images, self._must_rewrite = time.monotonic(), True, False
        self.trouble = ""

    def note(self, seconds: float, size: int) -> None:
        """Of work that only a checkpoint saves from being done again."""
        self._work, self._bytes, self._worked_at = self._work + seconds, self._bytes + size, time.monotonic()
        self._has_passing_images = True

    def note_deleted_keys(self) -> None:
        """Of another model. The next `tidy` has Redis rewrite its file."""
        self._must_rewrite = True

    def is_unsaved(self, current: Checkpoint) -> bool:
        return current.version > self._saved or self._work > 0 or self.has_failed

    def is_due(self, current: Checkpoint) -> bool:
        settings, now = self._settings, time.monotonic()
        if current.has_leftovers and self._purge_at is None:
            self._purge_at = now + settings.erase_seconds  # so that a run of erases shares one purge
        return (
            self.has_failed
            or (self._purge_at is not None and now >= self._purge_at)
            or self._has_spent_images(current)
            or current.version - self._saved >= settings.checkpoint_updates
            or self._bytes >= settings.max_queued_bytes
            or self._work >= max(settings.checkpoint_seconds, self._cost / _SHARE)
            or (self.is_unsaved(current) and now - self._saved_at >= _IDLE_CHECKPOINT_SECONDS)
        )

    def save(self, current: Checkpoint) -> Checkpoint:
        """It goes on beside the next entries of every model. After a failure, this model waits for one that works."""
        is_last = self._has_spent_images(current)
        current = self.awaited(current)
        self._saved, self._saved_at, self._work, self._bytes = current.version, time.monotonic(), 0.0, 0
        if current.has_leftovers:
            return self._purged(current)
        self._has_passing_images &= not is_last
        self._saving = _thread.submit(self._write_and_sweep, current, is_last)
        return self.awaited(current) if self.has_failed else current

    def awaited(self, current: Checkpoint, patiently: bool = True) -> Checkpoint:
        if not self._saving or not (patiently or self._saving.done()):
            return current
        saving, self._saving = self._saving, None
        self.has_failed = saving.exception() is not None
        return current.needing(saving.result())

    def tidy(self, current: Checkpoint) -> None:
        """For an idle writer, since kept predictions come and go with no entry."""
        if self._must_rewrite or self._has_rewrite_failed():
            self._rewrite_redis_file()
        if self._saving or current.has_leftovers or time.monotonic() - self._swept_at < _IDLE_SWEEP_SECONDS:
            return
        passing = map(self._store.log.key, ("claims", "record:order", "record:released"))
        if self.sweeper.home != self._store.images.home() or self._store.log.client.exists(*passing):
            self._saving = _thread.submit(self._sweep, current, 0)
        self._swept_at = time.monotonic()

    def _has_spent_images(self, current: Checkpoint) -> bool:
        """A model that keeps no files still needs them for a replay, until a checkpoint is the oldest."""
        is_idle = time.monotonic() - self._worked_at >= self._settings.erase_seconds
        return self._keep != "files" and self._has_passing_images and is_idle and current.version > 0

    def _purged(self, current: Checkpoint) -> Checkpoint:
        """Leave nothing from before this version. Snapshots are rewritten only once no replay can restore them."""
        self.has_failed = True
        await_saves()
        current = current.needing(self._write(current, keep=1))
        checkpoints.remove_before(self._store.other_saves, current.version + 1, ("checkpoints", "spares", "snapshots"))
        if current.erasures:
            self.sweeper.forget_snapshots()
        current = self._applier.scrubbed(current)
        migration.remove_the_old(self._store)
        self._sweep(current, 0)
        self._rewrite_redis_file()
        self._purge_at, self._has_passing_images, self.has_failed = None, False, False
        return replace(current, has_leftovers=False)

    def _write_and_sweep(self, checkpoint: Checkpoint, is_last: bool) -> int:
        started = time.monotonic()
        oldest = self._sweep(checkpoint, self._write(checkpoint, 1 if is_last else self._settings.checkpoints_kept))
        self._cost = time.monotonic() - started
        return oldest

    def _write(self, checkpoint: Checkpoint, keep: int) -> int:
        oldest = checkpoints.save(self._store.saves, checkpoint, keep)
        self._consumer.trim(checkpoint.version, oldest)
        return oldest

    def _sweep(self, checkpoint: Checkpoint, oldest: int) -> int:
        self.sweeper.sweep(checkpoint, self._keep)
        self._swept_at = time.monotonic()
        return oldest

    def _rewrite_redis_file(self) -> None:
        """Whatever has left Redis's memory stays in its append-only file until then."""
        client, self._must_rewrite = self._store.log.client, True
        try:
            if (about := client.info()).get("aof_enabled"):
                client.bgrewriteaof()
                self._rewrite = about["run_id"], time.monotonic() + _REWRITE_SECONDS
            self._must_rewrite, self.trouble = False, ""
        except redis.ResponseError as error:
            if "in progress" not in str(error):  # that one began too early, so another must follow it
                self.trouble = f"Erased data stays in Redis's file, since it refuses BGREWRITEAOF; allow that ({error})"

    def _has_rewrite_failed(self) -> bool:
        """As on a full disk, or when Redis was killed meanwhile."""
        if not self._rewrite or time.monotonic() < self._rewrite[1]:
            return False
        about = self._store.log.client.info()
        if about.get("aof_rewrite_in_progress") or about.get("aof_rewrite_scheduled"):
            return False
        (run, _), self._rewrite = self._rewrite, None
        return bool(about["run_id"] != run or about.get("aof_last_bgrewrite_status") == "err")


def await_saves() -> None:
    """Of any writer, even one that was dropped. Their files must not be written by two at once, or after a removal."""
    _thread.submit(int).result()
