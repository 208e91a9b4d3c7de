"""Which files of a watched folder are new, and whole."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from streamalign_data import names, scratch
from streamalign_data.items import Item

QUIET_SECONDS = 2
UNFINISHED_SECONDS = 60  # a whole file may end in black pixels or a camera's own data, so it is not held for ever
_TAIL_BYTES = 32
_ENDINGS = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}
_SCHEMA = """CREATE TABLE files (location BLOB, label TEXT, stamp TEXT, since REAL, seen REAL, taken INTEGER,
                                 PRIMARY KEY (location, label, stamp))"""


class Arrivals:
    """A file that changes, or gets another label, counts as one that left and one that came."""

    def __init__(self) -> None:
        self._db = scratch.database(self, _SCHEMA)

    def look(self, items: Iterable[Item], now: float) -> list[tuple[str, str]]:
        """Takes note of all that is there. Returns the location and label of what was taken and has left."""
        for item in items:
            query = "INSERT INTO files VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE SET seen = excluded.seen"
            self._db.execute(query, (*_key(item), now, now))
        left = self._db.execute("DELETE FROM files WHERE seen < ? RETURNING location, label, taken", (now,)).fetchall()
        return [(names.from_blob(location), label) for location, label, taken in left if taken]

    def offer_again(self, location: str) -> None:
        self._db.execute("UPDATE files SET taken = 0 WHERE location = ?", (names.to_blob(location),))

    def are_waiting(self, now: float) -> bool:
        query = "SELECT 1 FROM files WHERE NOT taken AND since <= ?"
        return bool(self._db.execute(query, (now - QUIET_SECONDS,)).fetchone())

    def take(self, items: Iterable[Item], now: float) -> Iterator[Item]:
        """Those that were not yet taken, and have stopped changing."""
        for item in items:
            key, condition = _key(item), "location = ? AND label = ? AND stamp = ?"
            row = self._db.execute(f"SELECT since FROM files WHERE {condition} AND NOT taken", key).fetchone()
            quiet = now - row[0] if row else 0
            if quiet >= UNFINISHED_SECONDS or (quiet >= QUIET_SECONDS and _is_whole(item.path)):
                self._db.execute(f"UPDATE files SET taken = 1 WHERE {condition}", key)
                yield item


def _key(item: Item) -> tuple[bytes, str, str]:
    try:
        status = item.path.stat()
        stamp = f"{item.sample_id} {status.st_size} {status.st_ctime_ns}"  # a copy may keep its source's mtime
    except (OSError, ValueError):  # not there yet, or a URL
        stamp = f"{item.sample_id}"
    return names.to_blob(item.location), item.label, f"{stamp} {hash(str(item.marks))}"


def _is_whole(path: Path) -> bool:
    """A writer may stall, and may have reserved the whole size first, which reads as zeros."""
    try:
        with path.open("rb") as file:
            start, size = file.read(12), file.seek(0, os.SEEK_END)
            file.seek(max(size - _TAIL_BYTES, 0))
            tail = file.read()
    except (OSError, ValueError):
        return True  # for the reader to name
    stated = {b"BM": int.from_bytes(start[2:6], "little"), b"RI": int.from_bytes(start[4:8], "little") + 8}
    return any(tail) and tail.endswith(_ENDINGS.get(start[:2], b"")) and size >= stated.get(start[:2], 0)
