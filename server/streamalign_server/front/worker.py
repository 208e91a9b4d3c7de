"""A worker process: the front, with the models at the other end of a channel. It ends when they are gone."""

import asyncio
import gc
import itertools
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any, cast

import uvloop

from streamalign_server.front.app import FrontServer, create_front
from streamalign_server.front.calls import Backend
from streamalign_server.front.channel import Channel
from streamalign_server.front.tallies import Tallies


class _Remote:
    """Each of `Backend`'s methods, as a message and its answer."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers = channel, itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        def call(*arguments: object) -> Awaitable[Any]:
            self._waiting[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
            self._channel.send((number, method, arguments))
            return self._waiting[number]

        return call

    async def listen(self) -> None:
        while message := await self._channel.receive():
            number, result = message
            if not (answer := self._waiting.pop(number)).done():
                answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)
        os._exit(1)  # at once, so that the port is free for the next start


async def _serve(listener: int, end: int, tallies: int, row: int) -> None:
    channel = await Channel.open(socket.socket(fileno=end))
    if not (start := await channel.receive()):
        return
    (settings, threads), remote = start, _Remote(channel)
    front = create_front(settings, cast(Backend, remote), Tallies(tallies, row), threads)
    listening = asyncio.create_task(remote.listen())
    gc.freeze()
    await FrontServer(front).serve([socket.socket(fileno=listener)])
    listening.cancel()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_serve(*map(int, sys.argv[1:])))
