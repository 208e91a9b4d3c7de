"""The learner thread: stand by until the lease is free, then lead until it is lost or the server stops."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import redis

from streamalign import storage
from streamalign.encoder.pacing import give_way
from streamalign_server.board import Published
from streamalign_server.errors import LeaseLostError, LogError, UnfitError
from streamalign_server.follower import POLL_SECONDS, Follower
from streamalign_server.learning import checkpoints, shelves
from streamalign_server.learning.attempts import PASSING, Attempts
from streamalign_server.learning.checkpoints import Checkpoint
from streamalign_server.log.consumer import Consumer, Outcome
from streamalign_server.model import Model
from streamalign_server.monitoring.health import health_of

logger = logging.getLogger(__name__)
T = TypeVar("T")

_PUBLISH_SECONDS = 0.2
_IDLE_CHECKPOINT_SECONDS = 60
_OVERHEAD = 0.1  # the share of a busy learner's time that publishing, or checkpointing, may take


class _StoppedError(Exception):
    pass


class LearnerLoop:
    def __init__(self, model: Model, stopping: threading.Event, pause: Callable[[], None]) -> None:
        self.leading = False
        self._model, self._stopping, self._pause = model, stopping, pause
        self._settings, self._board = model.settings, model.board
        self._consumer = Consumer(model.log, model.lease, model.settings)
        self._attempts = Attempts(model, self._consumer, self._patiently)
        self._current: Checkpoint | None = None
        self._unreported: list[Outcome] = []
        self._rescued: int | None = None
        self._saved = self._unsaved_bytes = 0
        self._work = self._save_cost = self._saved_at = self._publish_due = 0.0

    def run(self) -> None:
        give_way.set(self._pause)
        follower = Follower(self._model.log, self._board)
        while not self._stopping.is_set():
            try:
                follower.poll()
                if self._patiently(self._model.lease.acquire):
                    with self._model.lease.kept():
                        self._lead()
                self._stopping.wait(2 * POLL_SECONDS)
            except LeaseLostError:
                logger.warning("Another learner has taken over; standing by")
            except _StoppedError:
                return
            except Exception as error:
                logger.exception("The learner failed, and starts again from its checkpoint")
                self._board.report("learner", f"The learner failed and is starting again: {error!r}")
                self._stopping.wait(2)
            finally:
                self.leading, self._current, self._unreported = False, None, []

    def _lead(self) -> None:
        model = self._model
        self._board.report("follower", None)
        self._patiently(lambda: shelves.catch_up(model.shelf, model.other_shelf))
        reported = self._patiently(lambda: model.log.position().done)
        self._current = self._patiently(
            lambda: checkpoints.load_newest(model.shelf, model.identity, model.engine, reported)
        )
        self._saved, self._saved_at, self.leading = self._current.version, time.monotonic(), True
        logger.info("Learning from version %d", self._current.version)
        if self._current.version >= reported:
            self._publish(self._current)
        self._patiently(lambda: self._consumer.note(fault="", trouble=""))
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            busy = self._step(self._current, reported)
            if self._stopping.is_set():
                deadline = (deadline or time.monotonic() + self._settings.drain_seconds) if busy else 0
        if self._current.version > self._saved:
            self._save(self._current)

    def _step(self, current: Checkpoint, reported: int) -> bool:
        delivery = self._patiently(lambda: self._consumer.read(current.version))
        if delivery:
            started = time.monotonic()
            self._current, outcome = self._attempts.apply(current, delivery)
            current = self._current
            self._unreported.append(outcome)
            self._work += time.monotonic() - started
            self._unsaved_bytes += outcome.size
            # Under a backlog, several updates share one solve and one snapshot.
            is_verdict = outcome.record["status"] == "failed" or "frugal" in outcome.record  # a replay must know these
            urgent = delivery.is_last or delivery.version == reported or is_verdict
            if delivery.version >= reported and (urgent or time.monotonic() > self._publish_due):
                self._publish(current)
        if self._checkpoint_is_due(current.version - self._saved):
            self._save(current)
        return delivery is not None

    def _publish(self, current: Checkpoint) -> None:
        started = time.monotonic()
        published = self._published(current)
        data = storage.dumps(published) if self._settings.redis_url else None
        self._patiently(lambda: self._consumer.report(self._unreported, current.version, data))
        self._unreported = []
        self._board.install(published)
        self._publish_due = started + max(_PUBLISH_SECONDS, (time.monotonic() - started) / _OVERHEAD)

    def _published(self, current: Checkpoint) -> Published:
        engine = self._model.engine
        return Published(engine.snapshot(current.state), health_of(current, engine), current.snapshots)

    def _checkpoint_is_due(self, updates: int) -> bool:
        settings = self._settings
        return updates > 0 and (
            updates >= settings.checkpoint_updates
            or self._unsaved_bytes >= settings.max_queued_bytes
            or self._work >= max(settings.checkpoint_seconds, self._save_cost / _OVERHEAD)
            or time.monotonic() - self._saved_at >= _IDLE_CHECKPOINT_SECONDS
        )

    def _save(self, current: Checkpoint) -> None:
        if self._unreported and self._unreported[-1].version > self._patiently(self._model.log.position).done:
            self._publish(current)  # what a checkpoint covers is not replayed, so it must be reported first

        def write() -> tuple[Checkpoint, int]:
            started = time.monotonic()
            result = checkpoints.save(self._model.shelf, current, self._settings.checkpoints_kept)
            self._save_cost = time.monotonic() - started
            return result

        self._current, oldest = self._patiently(write)
        self._saved, self._saved_at, self._work, self._unsaved_bytes = current.version, time.monotonic(), 0.0, 0
        self._patiently(lambda: self._consumer.trim(current.version, oldest))

    def _patiently(self, action: Callable[[], T]) -> T:
        """Retry until a fault has passed. Nothing is skipped, and the cause is on show meanwhile."""
        delay, troubled = 0.05, False
        while True:
            try:
                result = action()
                if troubled and self.leading:
                    self._share(fault="", trouble="")
                self._board.report("learner", None)
                return result
            except LogError as error:
                self._rescue()
                self._board.report("learner", f"Learning has stopped: {error}. See docs/durability.md")
                self._share(fault=str(error))
            except PASSING as error:
                problem = f"Learning is paused by {self._source_of(error)}, and will go on by itself: {error}"
                self._board.report("learner", problem)
                self._share(trouble=problem)
            if self._stopping.wait(delay):
                raise _StoppedError
            delay, troubled = min(2 * delay, 1), True

    def _source_of(self, error: Exception) -> str:
        if isinstance(error, redis.RedisError):
            return "Redis"
        return "its device" if isinstance(error, UnfitError) else f"the disk of {self._settings.data_dir}"

    def _share(self, **notes: str) -> None:
        """Tell the replicas, if Redis lets us."""
        try:
            self._consumer.note(**notes)
        except (redis.RedisError, LogError, LeaseLostError):
            logger.debug("Redis did not take the learner's note", exc_info=True)

    def _rescue(self) -> None:
        """Without its log, the model in memory is the only copy of the latest updates."""
        current = self._current
        if current is None or current.version < self._board.version or current.version == self._rescued:
            return
        self._board.install(self._published(current))
        try:
            self._model.disk.write("checkpoints", current.version, storage.dumps(current))
            self._rescued = current.version
        except OSError as error:
            logger.error("The model could not be saved to %s: %s", self._settings.data_dir, error)
