"""One model's writer, while it holds the lease: read, apply, publish, save."""

import json
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from streamalign import storage
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor
from streamalign_server.store import checkpoints, entries, migration, saves
from streamalign_server.store.checkpoints import Checkpoint, Relearning
from streamalign_server.store.consumer import Consumer, Delivery, Outcome
from streamalign_server.store.identity import Setup
from streamalign_server.store.published import Published
from streamalign_server.store.stored import Store
from streamalign_server.store.tickets import Ticket
from streamalign_server.writer import overlap
from streamalign_server.writer.apply import Applier
from streamalign_server.writer.attempts import LOW_MEMORY, Attempts
from streamalign_server.writer.reading import ImageReader
from streamalign_server.writer.saving import Saver, await_saves

logger = logging.getLogger(__name__)

_PUBLISH_SECONDS, _PUBLISH_SHARE = 0.2, 0.05  # under a backlog: the least pause, and the share of the writer's time
_FEWEST_RELEARNED = 16  # samples in a turn


class Writer:
    """After any fault `step` may be called again, and goes on where it stopped."""

    def __init__(
        self, store: Store, engines: Callable[[Setup | None], Engine], serve: Callable[[Published], None]
    ) -> None:
        self._store, self._settings, self._engines, self._serve = store, store.settings, engines, serve
        await_saves()
        keep = store.lead()
        saves.catch_up(store.saves, store.other_saves)
        self._reported = store.log.position().done
        found = checkpoints.load_newest(store.saves, store.identity, store.log, self._reported)
        found = found or Checkpoint(store.identity.model_id, engines(None).start())
        self._current = migration.migrated(adopted(found, engines), store)
        self._in_use = self._engines_in_use()
        self.reader = ImageReader(store.images, store.settings)
        self._consumer = Consumer(store.log, store.lease, store.settings)
        self._applier = Applier(engines, store.saves, self.reader)
        self.saver = Saver(store, self._consumer, self._applier, found.version, keep)
        self._attempts = Attempts(store, self._consumer, self._applier, self.reader, self.saver.sweeper.add, keep)
        self._judge: Predictor | None = None
        self._unreported: list[Outcome] = []
        self._solving: Future[Published] | None = None
        self._publish_at, self._rescued = 0.0, -1
        self._must_publish = not self.is_replaying
        logger.info("Learning from version %d", self._current.version)

    @property
    def is_replaying(self) -> bool:
        return self._current.version < self._reported

    def step(self, relearns: bool = True) -> bool:
        """Apply the next entry, and relearn some. False if there was nothing to do."""
        self._settle()
        if delivery := self._consumer.read(self._current, self._reported):
            self._apply(delivery)
        has_relearned = False
        if (progress := self._current.relearning) and relearns and not self.is_replaying:
            # Twice as fast as labels come, so that it catches up.
            count = max(_FEWEST_RELEARNED, 2 * delivery.record.get("samples", 0) if delivery else 0)
            has_relearned = self._relearn(progress, count)
        if not delivery:
            self.saver.tidy(self._current)
        return bool(delivery) or has_relearned

    def finish(self) -> None:
        self._current = self.saver.awaited(self._current)
        if self.saver.is_unsaved(self._current) or self._current.has_leftovers:
            self._save()
            self._current = self.saver.awaited(self._current)

    def rescue(self) -> None:
        """Without a whole log, the state in memory may be the only copy of the latest updates."""
        if self._current.version == self._rescued:
            return
        await_saves()
        try:
            if self._current.version:
                self._store.disk.write("checkpoints", self._current.version, storage.dumps(self._current))
            self._serve(Published.of(self._current, self._engines(self._current.setup)))
            self._rescued = self._current.version
        except Exception as error:
            logger.error("The model could not be saved to %s: %s", self._settings.data_dir, error)

    def _apply(self, delivery: Delivery) -> None:
        started, old = time.monotonic(), self._current
        overlaps = not (delivery.is_last or delivery.is_replay) and overlap.pays(self._engines(old.setup))
        with overlap.audits(overlaps):
            new, outcome = self._attempts.apply(old, delivery, self._judge)
        if has_switched := new.setup != old.setup or (old.relearning and not new.relearning):
            # No replay could tell how far relearning had come at each correction.
            await_saves()
            self._store.saves.write("checkpoints", new.version, storage.dumps(new))
            self._judge = None
            self.reader.forget()  # pixels that were offered under the old framing would never be taken
        self._current = new
        self._in_use = self._engines_in_use()
        self._unreported += [] if delivery.is_replay else [outcome]
        self.saver.note(time.monotonic() - started, outcome.size)
        # Under a backlog, several updates share one solve. A replay must know of an unusual one, so that goes at once.
        is_unusual = outcome.record["status"] == "failed" or LOW_MEMORY in outcome.record or has_switched
        is_due = delivery.is_last or is_unusual or time.monotonic() > self._publish_at
        if overlaps and is_due and not is_unusual:
            self._solving, is_due = self._solving or overlap.solve(new, self._engines(new.setup)), False
        self._must_publish = not self.is_replaying and bool(is_due)
        self._settle()

    def _relearn(self, progress: Relearning, count: int) -> bool:
        started = time.monotonic()
        further = self._attempts.relearn(self._current, progress, count)
        if isinstance(further, str):
            return self._append(entries.CancelRelearn(progress.since, further), progress)[0]
        if further is progress:
            is_new, error = self._append(entries.Switch(progress.since), progress)
            return self._append(entries.CancelRelearn(progress.since, error), progress)[0] if error else is_new
        self._current = replace(self._current, relearning=further)
        self.saver.note(time.monotonic() - started, 0)
        self._store.lease.note(relearned=json.dumps([progress.since, len(further.done)]))
        return True

    def _append(self, entry: entries.Switch | entries.CancelRelearn, progress: Relearning) -> tuple[bool, str]:
        """Once, however often it is asked. Returns whether it is new, and its error if it has failed."""
        self._store.lease.check()
        version, is_known = self._store.log.append(entry, Ticket.of(f"\0{entry.kind} {progress.since}"), 1 << 50)
        return not is_known, (self._store.log.report(version) or {}).get("error", "")

    def _engines_in_use(self) -> list[Engine]:
        """An engine lives only while something holds it."""
        progress = self._current.relearning
        return [*map(self._engines, [self._current.setup, *([progress.setup] if progress else [])])]

    def _settle(self) -> None:
        self._current = self.saver.awaited(self._current, patiently=False)
        if self._must_publish:
            self._publish()
        elif self._solving and self._solving.done():
            self._publish(self._solving)
        if self.saver.is_due(self._current):
            self._save()

    def _publish(self, solved: Future[Published] | None = None) -> None:
        """The current version, or an earlier one that was `solved` meanwhile."""
        started, engine, self._solving = time.monotonic(), self._engines(self._current.setup), None
        try:
            published = solved.result() if solved else Published.of(self._current, engine)
            judge = engine.predictor(published.solution)
        except Exception:
            self._consumer.suspect(self._unreported)  # the next writer tries each alone, and so finds the one at fault
            raise
        version = published.solution.version
        outcomes = [each for each in self._unreported if each.version <= version]
        self._consumer.report(outcomes, version, published if self._settings.redis_url else None)
        self._serve(published)
        self._store.follow(self._current.setup)
        self._reported = version
        self._unreported, self._must_publish, self._judge = self._unreported[len(outcomes) :], False, judge
        self._publish_at = started + max(_PUBLISH_SECONDS, (time.monotonic() - started) / _PUBLISH_SHARE)

    def _save(self) -> None:
        if self._unreported:
            self._publish()  # what a checkpoint covers is not replayed, so it must be reported first
        old, self._current = self._current, self.saver.save(self._current)
        if old.erasures and not self.is_replaying:
            self._publish()


def adopted(checkpoint: Checkpoint, engines: Callable[[Setup | None], Engine]) -> Checkpoint:
    """Make one that was read from storage ready to go on."""
    if progress := checkpoint.relearning:
        progress = replace(progress, state=engines(progress.setup).adopt(progress.state))
    return replace(checkpoint, state=engines(checkpoint.setup).adopt(checkpoint.state), relearning=progress)
