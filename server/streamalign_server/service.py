"""A running model: its threads, and the parts that routes use."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from streamalign_server.batcher import Batcher
from streamalign_server.follower import Follower
from streamalign_server.learning.loop import LearnerLoop
from streamalign_server.log.held import HeldImages
from streamalign_server.model import Model
from streamalign_server.monitoring.metrics import Metrics
from streamalign_server.monitoring.traffic import Traffic


class Service:
    def __init__(self, model: Model) -> None:
        self.model, self.settings, self.log, self.board = model, model.settings, model.log, model.board
        backbone, self._stopping = model.engine.backbone, threading.Event()
        self.traffic = Traffic(self.settings.drift_window)
        self.metrics: Metrics = Metrics(model, self.traffic, lambda: self._learner.leading)
        observe = self.metrics.batch_size.labels("predict").observe
        self.batcher = Batcher(model.engine, self.settings.max_queued_predictions, observe)
        self.held = HeldImages(model.log, self.settings, backbone.image_size, backbone.width)
        # Two pools, so that a large batch of photos to learn does not hold up predictions.
        workers = min(os.cpu_count() or 1, 16)
        self.predict_decoders, self.learn_decoders = (ThreadPoolExecutor(workers, "decode") for _ in range(2))
        self._learner: LearnerLoop = LearnerLoop(model, self._stopping, self.batcher.give_way)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Warm on entry. On exit the learner drains its queue and checkpoints."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.predict_decoders)
            stack.enter_context(self.learn_decoders)
            stack.enter_context(_thread("batcher", self.batcher.run, self.batcher.stop))
            self.batcher.ready.result()
            follower = Follower(self.log, self.board)
            work = (lambda: follower.run(self._stopping)) if self.settings.role == "api" else self._learner.run
            stack.enter_context(_thread("learner", work, self._stopping.set))
            yield


@contextlib.contextmanager
def _thread(name: str, work: Callable[[], None], stop: Callable[[], None]) -> Iterator[None]:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()
