"""Starts the worker processes, answers their calls, and replaces one that dies."""

import asyncio
import contextlib
import logging
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from streamalign_server.front.app import GRACE_SECONDS
from streamalign_server.front.calls import Backend
from streamalign_server.front.channel import Channel
from streamalign_server.front.problems import translate
from streamalign_server.front.tallies import Tallies
from streamalign_server.settings import ServerSettings

logger = logging.getLogger(__name__)
_RESTART_SECONDS = 0.5


class Workers:
    """One for each listener. `tallies` is the descriptor of their shared memory."""

    def __init__(
        self, settings: ServerSettings, backend: Backend, listeners: list[socket.socket], tallies: int
    ) -> None:
        self._settings, self._backend, self._listeners, self._tallies = settings, backend, listeners, tallies
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()

    async def serve(self, threads: int, on_stop: Callable[[], None]) -> None:
        """Until SIGTERM or Ctrl-C."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        kept = [asyncio.create_task(self._keep(row, threads)) for row in range(len(self._listeners))]
        await self._stopping.wait()
        for listener in self._listeners:
            listener.close()
        on_stop()
        for process in self._processes.values():
            process.terminate()
        await asyncio.wait(kept, timeout=GRACE_SECONDS + 2)
        for process in self._processes.values():
            process.kill()
        await asyncio.wait(kept)

    async def _keep(self, row: int, threads: int) -> None:
        while not self._stopping.is_set():
            try:
                await self._run(row, threads)
            except OSError as error:
                logger.error("A worker cannot be started: %s", error)
            Tallies(self._tallies).clear(row)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _RESTART_SECONDS)

    async def _run(self, row: int, threads: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            shared = (self._listeners[row].fileno(), theirs.fileno(), self._tallies)
            command = [sys.executable, "-P", "-m", "streamalign_server.front.worker", *map(str, (*shared, row))]
            # In a session of its own, so that Ctrl-C reaches it through this process, once.
            self._processes[row] = process = subprocess.Popen(command, pass_fds=shared, start_new_session=True)
        with contextlib.closing(await Channel.open(ours)) as channel:
            channel.send((self._settings, threads))
            while call := await channel.receive():
                self._calls.add(task := asyncio.create_task(self._answer(channel, *call)))
                task.add_done_callback(self._calls.discard)
        status = await asyncio.to_thread(process.wait)
        if not self._stopping.is_set():
            logger.error("A worker ended with status %d, and is being replaced", status)

    async def _answer(self, channel: Channel, number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            channel.send((number, await getattr(self._backend, method)(*arguments)))
        except Exception as error:
            channel.send((number, translate(error, self._settings)))
