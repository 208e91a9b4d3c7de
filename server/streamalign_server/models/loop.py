"""The one thread that learns. The models take turns, an entry each, so a backlog in one starves no other."""

import contextlib
import logging
import threading
import time

import redis

from streamalign_server.models.registry import Registry
from streamalign_server.store.names import LIST_CHANGED

logger = logging.getLogger(__name__)
_LONGEST_WAIT_MS = 250
_LIST_SECONDS = 2


class Loop:
    def __init__(self, registry: Registry) -> None:
        self.stopping, self.ended = threading.Event(), threading.Event()
        self._registry, self._settings, self._heard = registry, registry.settings, b"0-0"
        self._list_due = 0.0
        self.caught_up = False  # every log that can be replayed has been, once

    def run(self) -> None:
        try:
            while not self.stopping.is_set():
                self._follow_the_list()
                busy, models = self.round(), self._registry.models.values()
                self.caught_up |= not any(
                    each.writer and each.writer.is_replaying and not each.problem for each in models
                )
                self._listen(wait=not busy)
            deadline = time.monotonic() + self._settings.drain_seconds
            for model in self._registry.models.values():
                model.due = 0.0
            while time.monotonic() < deadline and self.round():
                pass
        finally:
            for model in self._registry.models.values():
                model.close()

    def keep_leases(self) -> None:
        """For a thread of its own, since one entry can take longer than a lease lasts."""
        while not self.ended.wait(self._settings.lease_seconds / 5):
            self._registry.client.probe(f"{self._registry.default.log.server}probe")
            self.renew_leases()

    def renew_leases(self) -> None:
        if not self._settings.redis_url:
            return  # the data directory's lock keeps rivals from its Redis
        with contextlib.suppress(redis.RedisError), self._registry.client.pipeline() as batch:
            for model in self._registry.models.values():
                if model.has_lease:
                    model.store.lease.renew(batch)
            batch.execute()

    def lend_bundles(self) -> None:
        """For a thread of its own, since the learner's may be the one that waits."""
        while not self.ended.wait(1):
            try:
                self._registry.engines.bundles.exchange()
            except redis.RedisError:
                pass  # each model says so
            except Exception as error:
                logger.error("A bundle cannot be sent to the process that asks for it: %r", error)

    def _follow_the_list(self) -> None:
        if time.monotonic() < self._list_due:
            return
        self._list_due = time.monotonic() + _LIST_SECONDS
        try:
            for name, error in self._registry.follow().items():
                logger.error("The model %r cannot be opened: %s", name, error)
            self._registry.tidy()
        except redis.RedisError:
            pass  # each model says so
        except Exception as error:
            logger.error("A model cannot be opened or removed: %r", error)

    def round(self) -> bool:
        """A turn for each model that needs one. Returns whether any has more to do."""
        registry = self._registry
        registry.check_the_device()
        for model in (models := registry.models.values()):
            if registry.unfit:
                model.give_up(registry.unfit)
            elif model.due <= time.monotonic() and (model.writer or not self.stopping.is_set()):
                was_leading = registry.default.has_lease
                model.turn(registry.doubt_the_device, relearns=not self.stopping.is_set())
                if was_leading and not registry.default.has_lease:
                    self.renew_leases()  # its lease covered the others' until now
        return any(model.writer and not model.due for model in models)

    def _listen(self, wait: bool) -> None:
        news = self._registry.default.log.news
        try:
            heard = self._registry.client.xread({news: self._heard}, block=_LONGEST_WAIT_MS if wait else None)
        except redis.RedisError:
            self.stopping.wait(_LONGEST_WAIT_MS / 1000)
            return
        items = heard[0][1] if heard else []
        self._heard = items[-1][0] if items else self._heard
        changed = {fields[b"model"].decode() for _, fields in items}
        if LIST_CHANGED in changed:
            self._list_due = 0.0
        for model in self._registry.models.values():
            if model.log.model_id in changed and not model.problem:
                model.due = 0.0
