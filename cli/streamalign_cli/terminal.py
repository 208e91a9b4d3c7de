"""Output. Labels and paths are users' text, so nothing is read as markup or as a terminal escape."""

import contextlib
import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Self

_LINE_SECONDS = 20


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a progress bar redirects it.
        with contextlib.suppress(OSError):  # a log file on a full disk must not stop the server
            print("\n".join(map(plain, self.format(record).split("\n"))), file=sys.stderr, flush=True)


def plain(value: object) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def say(*parts: object) -> None:
    print(*map(plain, parts), flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len

    lines = [[plain(cell) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def some(words: Sequence[str], shown: int = 3, total: int | None = None) -> str:
    """The first few, and how many more there are of `total`."""
    more = (total or len(words)) - len(words[:shown])
    return ", ".join(words[:shown]) + (f" and {more} more" if words and more > 0 else "")


def ago(moment: float | None) -> str:
    if moment is None:
        return "-"
    seconds = time.time() - moment
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


class Bars:
    """Progress bars with the time left. Outside a terminal, a line now and then."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            speed_estimate_period=120,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._line_due = time.monotonic() + _LINE_SECONDS

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def show(self, bar: str, text: str, done: int, total: int) -> None:
        if bar not in self._tasks:
            self._tasks[bar] = self._progress.add_task(text, total=total, completed=done)
        self._progress.update(self._tasks[bar], description=text, completed=done, total=total)
        left = self._progress.tasks[self._tasks[bar]].time_remaining
        if self._progress.disable and left and time.monotonic() > self._line_due:
            self._line_due = time.monotonic() + _LINE_SECONDS
            print(f"{text}: {done / total:.0%}, {timedelta(seconds=left)} left", file=sys.stderr, flush=True)

    def counter(self, text: str, total: int) -> Callable[[int], None]:
        """A new bar, and the function that moves it on."""
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            self.show(text, text, done, total)

        advance(0)
        return advance
