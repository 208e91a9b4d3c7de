"""Counts that hold across all workers, in shared memory. Each process writes only its own row."""

import enum
import mmap


class Tally(enum.IntEnum):
    BYTES = 0  # of request bodies in progress
    PIXELS = 1  # of large images being decoded
    PREDICTIONS = 2  # images that await an answer
    LESSONS = 3  # bytes of the pixels being decoded for learning


def size(rows: int) -> int:
    return 8 * len(Tally) * rows


class Tallies:
    def __init__(self, descriptor: int, row: int = 0) -> None:
        self._cells, self._first = memoryview(mmap.mmap(descriptor, 0)).cast("q"), row * len(Tally)

    def total(self, tally: Tally) -> int:
        return sum(self._cells[tally :: len(Tally)])

    def add(self, tally: Tally, amount: int) -> None:
        self._cells[self._first + tally] += amount

    def take(self, tally: Tally, amount: int, limit: int) -> bool:
        """Add it if it fits, or if it is alone. Adding comes first, so that two workers cannot both find room."""
        self.add(tally, amount)
        if self.total(tally) > max(limit, amount):
            self.add(tally, -amount)
            return False
        return True

    def clear(self, row: int) -> None:
        for tally in Tally:
            self._cells[row * len(Tally) + tally] = 0
