"""A running server: its threads, and the parts that all its models share."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from streamalign.encoder.pacing import give_way
from streamalign_server.loop import Loop
from streamalign_server.monitoring.metrics import Metrics
from streamalign_server.registry import Registry
from streamalign_server.serving.batcher import Batcher


class Service:
    def __init__(self, registry: Registry) -> None:
        self.registry, self.settings = registry, registry.settings
        self.metrics, self.loop = Metrics(registry), Loop(registry)
        observe = self.metrics.batch_size.labels("predict").observe
        self.batcher = Batcher(registry.default.engine.backbone, observe, registry.doubt_the_device)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Warm on entry. On exit the writers drain their queues and checkpoint."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(_thread("batcher", self.batcher.run, self.batcher.stop))
            self.batcher.ready.result()
            stack.enter_context(_thread("leases", self.loop.keep_leases, self.loop.ended.set))
            stack.enter_context(_thread("learner", self._learn, self.loop.stopping.set))
            yield

    def _learn(self) -> None:
        if (
            self.registry.default.engine.backbone.device.type == "cpu"
        ):  # a GPU gives predictions a stream of higher priority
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
