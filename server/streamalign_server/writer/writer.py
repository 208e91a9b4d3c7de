"""One model's writer, while it holds the lease: read, apply, publish, save."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from streamalign import storage
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor
from streamalign_server.settings import ServerSettings
from streamalign_server.store import checkpoints, saves
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.consumer import Consumer, Outcome
from streamalign_server.store.log import stamped
from streamalign_server.store.published import Published
from streamalign_server.store.stored import Store
from streamalign_server.writer.attempts import Attempts

logger = logging.getLogger(__name__)

_PUBLISH_SECONDS = 0.2
_IDLE_CHECKPOINT_SECONDS = 60
_saver = ThreadPoolExecutor(1, "saver")
_OVERHEAD = 0.1  # the share of a busy writer's time that publishing, or checkpointing, may take


class Writer:
    """After any fault `step` may be called again, and goes on where it stopped."""

    def __init__(
        self, engine: Engine, store: Store, settings: ServerSettings, serve: Callable[[Published], None]
    ) -> None:
        self._engine, self._store, self._settings, self._serve = engine, store, settings, serve
        self._consumer = Consumer(store.log, store.lease, settings)
        self._attempts = Attempts(engine, store, self._consumer)
        await_saves()
        store.lease.note(**stamped(store.identity))  # shuts older releases out before anything else is written
        store.thumbnails.turn(settings.thumbnails, store.identity.thumbnails)
        saves.catch_up(store.saves, store.other_saves)
        position = store.log.position()
        self._reported = position.done
        self._current = checkpoints.load_newest(store.saves, store.identity, engine, store.log, self._reported)
        if store.archive:
            store.archive.align(self._current.state, position.head)
        self._judge: Predictor | None = None
        self._unreported: list[Outcome] = []
        self._saved, self._saved_at, self._rescued = self._current.version, time.monotonic(), -1
        self._work = self._save_cost = self._publish_at = 0.0
        self._unsaved_bytes, self._save_failed = 0, False
        self._saving: Future[int] | None = None
        self._must_publish = not self.is_replaying
        logger.info("Learning from version %d", self._current.version)

    @property
    def is_replaying(self) -> bool:
        return self._current.version < self._reported

    def step(self) -> bool:
        """Apply the next entry. False if there was none."""
        self._settle()
        if not (delivery := self._consumer.read(self._current, self._reported)):
            if self._store.archive:
                self._store.archive.scrub()
            return False
        started = time.monotonic()
        self._current, outcome = self._attempts.apply(self._current, delivery, self._judge)
        self._unreported += [] if delivery.is_replay else [outcome]
        self._work, self._unsaved_bytes = self._work + time.monotonic() - started, self._unsaved_bytes + outcome.size
        # Under a backlog, several updates share one solve. A replay must know each verdict, so those go at once.
        is_verdict = outcome.record["status"] == "failed" or "frugal" in outcome.record
        self._must_publish = not self.is_replaying and (
            delivery.is_last or is_verdict or time.monotonic() > self._publish_at
        )
        self._settle()
        return True

    def finish(self) -> None:
        self._await_save()
        if self._current.version > self._saved or self._save_failed:
            self._save()
            self._await_save()

    def rescue(self) -> None:
        """Without a whole log, the state in memory may be the only copy of the latest updates."""
        if self._current.version == self._rescued:
            return
        await_saves()
        try:
            if self._current.version:
                self._store.disk.write("checkpoints", self._current.version, storage.dumps(self._current))
            self._serve(Published.of(self._current, self._engine))
            self._rescued = self._current.version
        except Exception as error:
            logger.error("The model could not be saved to %s: %s", self._settings.data_dir, error)

    def _settle(self) -> None:
        if self._saving and self._saving.done():
            self._await_save()
        if self._must_publish:
            self._publish()
        settings, updates = self._settings, self._current.version - self._saved
        if self._save_failed or (
            updates
            and (
                updates >= settings.checkpoint_updates
                or self._unsaved_bytes >= settings.max_queued_bytes
                or self._work >= max(settings.checkpoint_seconds, self._save_cost / _OVERHEAD)
                or time.monotonic() - self._saved_at >= _IDLE_CHECKPOINT_SECONDS
            )
        ):
            self._save()

    def _publish(self) -> None:
        started = time.monotonic()
        try:
            published = Published.of(self._current, self._engine)
            judge = self._engine.predictor(published.solution)
        except Exception:
            self._consumer.suspect(self._unreported)  # the next writer tries each alone, and so finds the one at fault
            raise
        self._consumer.report(self._unreported, self._current.version, published if self._settings.redis_url else None)
        self._serve(published)
        self._reported = self._current.version
        self._unreported, self._must_publish, self._judge = [], False, judge
        self._publish_at = started + max(_PUBLISH_SECONDS, (time.monotonic() - started) / _OVERHEAD)

    def _save(self) -> None:
        """It goes on beside the next entries of every model. After a failure, this model waits for one that works."""
        self._await_save()
        if self._unreported:
            self._publish()  # what a checkpoint covers is not replayed, so it must be reported first
        self._saving, self._work, self._unsaved_bytes = _saver.submit(self._write, self._current), 0.0, 0
        self._saved, self._saved_at = self._current.version, time.monotonic()
        if self._save_failed:
            self._await_save()

    def _write(self, checkpoint: Checkpoint) -> int:
        started = time.monotonic()
        oldest = checkpoints.save(self._store.saves, checkpoint, self._settings.checkpoints_kept)
        self._consumer.trim(checkpoint.version, oldest)
        self._save_cost = time.monotonic() - started
        return oldest

    def _await_save(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            self._save_failed = saving.exception() is not None
            self._current = self._current.needing(saving.result())


def await_saves() -> None:
    """Of any writer, even one that was dropped. Their files must not be written by two at once, or after a removal."""
    _saver.submit(int).result()
