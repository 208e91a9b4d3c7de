"""Messages between a worker and the models' process, on a socket pair that no other process can reach."""

import asyncio
import pickle
import socket
from typing import Any

_BUFFER_BYTES = 4 << 20  # so that a batch of pixels goes in a few writes


class Channel:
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
