"""A running server's threads, and the parts that all its models share."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

import redis

from streamalign.encoder.pacing import give_way
from streamalign_server.models.batcher import Batcher
from streamalign_server.models.loop import Loop
from streamalign_server.models.metrics import Metrics
from streamalign_server.models.registry import Registry

logger = logging.getLogger(__name__)
_NOTES_SECONDS = 2


class Service:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.metrics, self.loop = registry, Metrics(registry), Loop(registry)
        self.batcher = Batcher(self.metrics.batch_size.labels("predict").observe, registry.doubt_the_device)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Warm on entry. On exit the writers drain their queues and checkpoint."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(_thread("batcher", self.batcher.run, self.batcher.stop))
            self.batcher.warm_up(self.registry.default.engine.backbone).result()
            stack.enter_context(_thread("leases", self.loop.keep_leases, self.loop.ended.set))
            if self.registry.settings.redis_url:
                stack.enter_context(_thread("bundles", self.loop.lend_bundles, self.loop.ended.set))
            stack.enter_context(_thread("notes", self._tell_notes, self.loop.ended.set))
            stack.enter_context(_thread("learner", self._learn, self.loop.stopping.set))
            yield

    def _tell_notes(self) -> None:
        """Now and then, and once more at the end."""
        has_ended = False
        while not has_ended:
            has_ended = self.loop.ended.wait(_NOTES_SECONDS)
            for model in self.registry.models.values():
                try:
                    if serving := model.current.serving:
                        model.notes.tell(model.traffic.news(serving.published.solution))
                except redis.RedisError:
                    pass  # each model says so
                except Exception as error:
                    logger.error("The traffic of %r cannot be noted: %r", model.name, error)

    def _learn(self) -> None:
        if self.registry.engines.device.type == "cpu":  # a GPU gives predictions a stream of higher priority
            give_way.set(self.batcher.give_way)
        self.loop.run()


@contextlib.contextmanager
def _thread(name: str, work: Callable[[], None], stop: Callable[[], None]) -> Iterator[None]:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()
