"""The one transport between api/ and models/ when they run apart: worker processes, each with a socket pair.

Run as a module, this is a worker. It ends when the models' process is gone.
"""

import asyncio
import contextlib
import gc
import itertools
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import uvloop

from streamalign_server.api.access import Transport
from streamalign_server.api.app import GRACE_SECONDS, Server, create_app
from streamalign_server.api.budgets import Budgets
from streamalign_server.problems import translate
from streamalign_server.settings import ServerSettings

logger = logging.getLogger(__name__)
BACKLOG = 2048
DEALS_CONNECTIONS = sys.platform == "linux"  # among the sockets that share a port
_RESTART_SECONDS = 0.5
_SILENT_SECONDS, _START_SECONDS = 10, 120
_ALIVE = "alive"  # what a worker sends each second
_BUFFER_BYTES = 4 << 20  # so that a batch of pixels goes in a few writes
# A worker holds the port, so it must end with the server even while it is still importing.
_START = """
import os, runpy, sys, threading
threading.Thread(target=lambda: os.read(0, 1) or os._exit(1), daemon=True).start()
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


class Channel:
    """No other process can reach it, so it may carry pickles."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, end: socket.socket) -> "Channel":
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        return cls(*await asyncio.open_unix_connection(sock=end, limit=_BUFFER_BYTES))

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        if not self._writer.is_closing():
            self._writer.writelines([len(data).to_bytes(8), data])

    async def receive(self) -> Any:
        """None once the other process is gone."""
        try:
            return pickle.loads(await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(8))))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def close(self) -> None:
        self._writer.close()


class Workers:
    """Starts them, answers their calls, and replaces one that dies or hangs. `budgets` is their shared memory."""

    def __init__(
        self, settings: ServerSettings, transport: Transport, listener: socket.socket, count: int, budgets: int
    ) -> None:
        self._settings, self._transport, self._budgets = settings, transport, budgets
        self._listeners = [listener, *(_beside(listener) for _ in range(count - 1))]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._patience: dict[int, int] = {}  # the seconds that each worker may yet be silent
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
            Budgets(self._budgets).clear(row)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _RESTART_SECONDS)

    async def _run(self, row: int, threads: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            shared = (self._listeners[row].fileno(), theirs.fileno(), self._budgets)
            command = [sys.executable, "-P", "-c", _START, "streamalign_server.workers", *map(str, (*shared, row))]
            # In a session of its own, so that Ctrl-C reaches it through this process, once.
            self._processes[row] = process = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=shared, start_new_session=True
            )
        with contextlib.closing(await Channel.open(ours)) as channel:
            channel.send((self._settings, threads))
            self._patience[row], watching = _START_SECONDS, asyncio.create_task(self._kill_when_silent(row))
            while call := await channel.receive():
                self._patience[row] = _SILENT_SECONDS
                if call != _ALIVE:
                    self._calls.add(task := asyncio.create_task(self._answer(channel, *call)))
                    task.add_done_callback(self._calls.discard)
        status = await asyncio.to_thread(process.wait)
        assert process.stdin
        process.stdin.close()
        watching.cancel()
        if not self._stopping.is_set():
            logger.error("A worker ended with status %d, and is being replaced", status)

    async def _kill_when_silent(self, row: int) -> None:
        """It counts its own wakings, so that time in which this process stood still too is no worker's fault."""
        while self._patience[row]:
            self._patience[row] -= 1
            await asyncio.sleep(1)
        logger.error("A worker has stopped answering, and is killed")
        self._processes[row].kill()

    async def _answer(self, channel: Channel, number: int, *call: Any) -> None:
        try:
            channel.send((number, await self._transport(*call)))
        except Exception as error:
            channel.send((number, translate(error, self._settings)))


def _beside(listener: socket.socket) -> socket.socket:
    """Another listener on that port. On a shared one, the first worker to wake would take a whole burst."""
    if not DEALS_CONNECTIONS:
        return listener
    other = socket.socket(listener.family, proto=listener.proto)
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        other.setsockopt(socket.SOL_SOCKET, option, 1)
    other.bind(listener.getsockname())
    other.listen(BACKLOG)
    return other


async def _work(listener: int, end: int, budgets: int, row: int) -> None:
    channel, numbers = await Channel.open(socket.socket(fileno=end)), itertools.count()
    waiting: dict[int, asyncio.Future[Any]] = {}
    if not (start := await channel.receive()):
        return

    async def transport(*call: object) -> Any:
        waiting[number := next(numbers)] = asyncio.get_running_loop().create_future()
        channel.send((number, *call))
        return await waiting[number]

    async def listen() -> None:
        while message := await channel.receive():
            number, result = message
            if not (answer := waiting.pop(number)).done():
                answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)
        os._exit(1)

    async def show_life() -> None:
        while True:
            channel.send(_ALIVE)
            await asyncio.sleep(1)

    (settings, threads), tasks = start, [asyncio.create_task(each()) for each in (listen, show_life)]
    app = create_app(settings, transport, Budgets(budgets, row), threads)
    gc.freeze()
    await Server(app, settings).serve([socket.socket(fileno=listener)])
    for task in tasks:
        task.cancel()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_work(*map(int, sys.argv[1:])))
