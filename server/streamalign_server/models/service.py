"""A running server's threads, and the parts that all its models share."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from streamalign.encoder.pacing import give_way
from streamalign_server.models.batcher import Batcher
from streamalign_server.models.loop import Loop
from streamalign_server.models.metrics import Metrics
from streamalign_server.models.registry import Registry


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
            stack.enter_context(_thread("learner", self._learn, self.loop.stopping.set))
            yield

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
