"""The snapshot that this process serves, and what is wrong right now."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor, Snapshot
from streamalign_server.learning.checkpoints import SavedSnapshot
from streamalign_server.monitoring.health import Health

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    """What the learner hands to readers, in its own process or through Redis."""

    snapshot: Snapshot
    health: Health
    snapshots: tuple[SavedSnapshot, ...]


@dataclass(frozen=True)
class Serving:
    published: Published
    predictor: Predictor

    @property
    def version(self) -> int:
        return self.published.snapshot.version


class Board:
    def __init__(self, engine: Engine) -> None:
        self.serving: Serving | None = None
        self.problems: dict[str, str] = {}
        self._engine, self._lock = engine, threading.Lock()
        self._waiters: set[Callable[[], object]] = set()

    @property
    def version(self) -> int:
        return self.serving.version if self.serving else -1

    def install(self, published: Published) -> None:
        """The served version never goes back."""
        with self._lock:
            if published.snapshot.version >= self.version:
                self.serving = Serving(published, self._engine.predictor(published.snapshot))
            for wake in self._waiters:
                wake()

    async def wait_for(self, version: int, seconds: float) -> bool:
        if self.version >= version:
            return True
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(changed.set)

        with self._lock:
            self._waiters.add(wake)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.version < version:
                        await changed.wait()
                        changed.clear()
        finally:
            with self._lock:
                self._waiters.remove(wake)
        return self.version >= version

    def report(self, source: str, problem: str | None) -> None:
        """Each source has at most one problem, which is logged when it begins and when it ends."""
        if problem == self.problems.get(source):
            return
        if problem:
            logger.error(problem)
        else:
            logger.info("Recovered from: %s", self.problems[source])
        others = {name: text for name, text in self.problems.items() if name != source}
        self.problems = others | {source: problem} if problem else others
