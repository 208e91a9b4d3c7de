"""Tables, as programs and spreadsheets save them."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from streamalign_client.data import columns, label_studio, names
from streamalign_client.data.options import Reading
from streamalign_client.errors import ReadError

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
        if any(names.ends(cell.strip(), names.IMAGES) for cell in cells):
            continue
        if {"path", "label"} <= columns.roles(cells, reading).keys() or label_studio.is_flat(cells):
            return _Shape(at + 1, separator, cells)
    return None


def _without_header(top: list[str], reading: Reading, exists: Callable[[str], bool]) -> _Shape:
    """Only a first row that names an existing image is taken as data. The columns are then called 1, 2, 3…"""
    first = next((at for at, line in enumerate(top) if line.strip(f"{_SEPARATORS} \n")), 0)
    widest: list[str] = []
    for _, separator, cells in _readings(top[first : first + 1], f"{_SEPARATORS} "):
        filled = [at for at, cell in enumerate(cells) if cell.strip()]
        images = [at for at in filled if names.ends(cells[at].strip(), names.IMAGES) and exists(cells[at].strip())]
        if images and len(filled) > 1:
            header = [str(at + 1) for at in range(len(cells))]
            if not reading.path_column:
                header[images[0]] = "path"
            if not reading.label_column:
                if len(filled) > 2:
                    raise ReadError(f"it has no header and {len(filled)} columns; give --label-column a number")
                header[next(at for at in filled if at != images[0])] = "label"
            return _Shape(first, separator, header)
        widest = max(widest, cells, key=len) if separator != " " else widest
    path, label = reading.path_column or "path", reading.label_column or "label"
    raise ReadError(
        f"no header row names the columns `{path}` and `{label}`, and the first row ({names.some(widest)}) names no "
        "image that exists; add a header, or pass --path-column and --label-column"
    )
