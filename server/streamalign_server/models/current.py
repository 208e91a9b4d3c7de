"""The version of a model that this process serves."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass

from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor
from streamalign_server.store.published import Published


@dataclass(frozen=True)
class Serving:
    published: Published
    engine: Engine
    predictor: Predictor

    @property
    def version(self) -> int:
        return self.published.solution.version


class Current:
    def __init__(self) -> None:
        self.serving: Serving | None = None
        self._lock = threading.Lock()
        self.is_closing = False
        self._waiters: set[Callable[[], object]] = set()

    @property
    def version(self) -> int:
        return self.serving.version if self.serving else -1

    def install(self, published: Published, engine: Engine) -> None:
        with self._lock:
            self.serving = Serving(published, engine, engine.predictor(published.solution))
            for wake in self._waiters:
                wake()

    def close(self) -> None:
        """Nobody waits for a version any longer."""
        with self._lock:
            self.is_closing = True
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
                    while self.version < version and not self.is_closing:
                        await changed.wait()
                        changed.clear()
        finally:
            with self._lock:
                self._waiters.remove(wake)
        return self.version >= version
