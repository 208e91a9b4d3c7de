"""Tables, as programs and spreadsheets save them."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from streamalign_data import columns, label_studio, names
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.options import Reading

Record = tuple[str, dict[str, object]]  # where it is, as in "line 4", and its values by column

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30


class _Shape(NamedTuple):
    first_row: int
    separator: str
    header: list[str]


def records(text: Iterable[str], reading: Reading, exists: Callable[[str], bool]) -> Iterator[Record]:
    """`exists` tells whether a cell names an image that is there."""
    lines = iter(text)
    top = list(itertools.islice(lines, _HEADER_WITHIN))
    first_row, separator, header = _with_header(top, reading) or _without_header(top, reading, exists)
    roles = columns.roles(header, reading)
    reader = csv.reader(itertools.chain(top[first_row:], lines), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        number = first_row + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ReadError(
                f"line {number} has more cells than the header; put quotes around a value with {separator!r}"
            )
        if any("\n" in cells[at].strip() for at in roles.values() if at < len(cells)):
            raise ReadError(f"the row that ends at line {number} has a line break in a value; is a quote left open?")
        if any(cell.strip() for cell in cells) and cells != header:
            yield f"line {number}", dict(itertools.zip_longest(header, cells[: len(header)]))


def _readings(top: list[str], separators: str) -> Iterator[tuple[int, str, list[str]]]:
    for (at, line), separator in itertools.product(enumerate(top), separators):
        yield at, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _with_header(top: list[str], reading: Reading) -> _Shape | None:
    """The header is the first row that names a path and a label, and it shows the separator."""
    for at, separator, cells in _readings(top, _SEPARATORS):
        if _images(cells):
            continue
        if {"path", "label"} <= columns.roles(cells, reading).keys() or label_studio.is_flat(cells):
            return _Shape(at + 1, separator, cells)
    return None


def _without_header(top: list[str], reading: Reading, exists: Callable[[str], bool]) -> _Shape:
    """The first row with an image in it is data, if only titles come before it. The columns are called 1, 2, 3…"""
    rows = [row for row in _readings(top, _SEPARATORS + " ") if len(_filled(row[2])) > 1 or _images(row[2])]
    named = [row for row in rows if _images(row[2]) and len(_filled(row[2])) > 1]
    if found := next((row for row in named if exists(row[2][_images(row[2])[0]].strip())), None):
        first, separator, cells = next(row for row in rows if row[1] == found[1] and not top[row[0]].startswith("sep="))
        if images := _images(cells):
            return _Shape(first, separator, _numbered(found[2], images[0], reading))
    widest = max((cells for _, separator, cells in rows[:4] if separator != " "), key=len, default=top[:1])
    path, label = reading.path_column or "path", reading.label_column or "label"
    raise NoLabelsError(
        f"no header row names the columns `{path}` and `{label}`, and the first row ({names.some(widest)}) is not an "
        "existing image with its label; add a header, or pass --path-column and --label-column"
    )


def _numbered(cells: list[str], image: int, reading: Reading) -> list[str]:
    header, others = [str(at + 1) for at in range(len(cells))], [at for at in _filled(cells) if at != image]
    if not reading.path_column:
        header[image] = "path"
    if not reading.label_column:
        if len(others) > 1:
            raise ReadError(f"it has no header and {len(others) + 1} columns; give --label-column a number")
        header[others[0]] = "label"
    return header


def _filled(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell.strip()]


def _images(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if names.ends(cell.strip(), names.IMAGES)]
