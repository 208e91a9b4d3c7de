"""What the requests in progress use, counted across all workers, in shared memory. Each writes only its own row."""

import contextlib
import enum
import mmap
from collections.abc import Iterator

from streamalign_server.errors import OverloadedError
from streamalign_server.settings import ServerSettings


class Budget(enum.IntEnum):
    BYTES = 0  # of request bodies in progress
    PIXELS = 1  # of large images being decoded
    PREDICTIONS = 2  # images that await an answer
    LEARNING = 3  # bytes of the pixels being decoded for learning


def size(rows: int) -> int:
    return 8 * len(Budget) * rows


class Budgets:
    def __init__(self, descriptor: int, row: int = 0) -> None:
        self._cells, self._first = memoryview(mmap.mmap(descriptor, 0)).cast("q"), row * len(Budget)

    def total(self, budget: Budget) -> int:
        return sum(self._cells[budget :: len(Budget)])

    def add(self, budget: Budget, amount: int) -> None:
        self._cells[self._first + budget] += amount

    def take(self, budget: Budget, amount: int, limit: int) -> bool:
        """Add it if it fits, or if it is alone. Adding comes first, so that two workers cannot both find room."""
        self.add(budget, amount)
        if self.total(budget) > max(limit, amount):
            self.add(budget, -amount)
            return False
        return True

    @contextlib.contextmanager
    def room(self, budget: Budget, amount: int, settings: ServerSettings, setting: str) -> Iterator[None]:
        if not self.take(budget, amount, limit := getattr(settings, setting)):
            raise OverloadedError(f"the requests in progress fill {setting} ({limit:,}); try again soon")
        try:
            yield
        finally:
            self.add(budget, -amount)

    def clear(self, row: int) -> None:
        for budget in Budget:
            self._cells[row * len(Budget) + budget] = 0
