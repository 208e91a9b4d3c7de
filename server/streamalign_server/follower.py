"""Keeps a process that is not learning on the latest published snapshot."""

import threading

import redis

from streamalign import storage
from streamalign.errors import StreamAlignError
from streamalign_server.board import Board, Published
from streamalign_server.log.log import Log

POLL_SECONDS = 0.05


class Follower:
    def __init__(self, log: Log, board: Board) -> None:
        self._log, self._board = log, board

    def poll(self) -> None:
        """A replica that falls behind skips straight to the newest."""
        try:
            if self._log.position().published > self._board.version:
                data = self._log.client.get(self._log.key("snapshot")) or b""
                self._board.install(storage.loads(Published, data, "the snapshot in Redis"))
            self._board.report("follower", None)
        except (redis.RedisError, StreamAlignError) as error:
            self._board.report("follower", f"No new snapshots arrive: {error}")

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(POLL_SECONDS):
            self.poll()
