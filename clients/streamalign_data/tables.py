"""Tables, as programs and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from streamalign_data import columns, label_studio, names
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.notes import Notes
from streamalign_data.options import Reading

Record = tuple[str, dict[str, object]]  # where it is, as in "line 4", and its values by column

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_FLAGS = {"1": True, "true": True, "x": True, "0": False, "false": False, "": False, "none": False}
_NO_CLASS = ("unlabeled", "unlabelled")


class _Shape(NamedTuple):
    first_row: int
    separator: str
    header: list[str]


def records(text: Iterable[str], reading: Reading, exists: Callable[[str], bool]) -> Iterator[Record]:
    """`exists` tells whether a cell names an image that is there."""
    lines = iter(text)
    top = list(itertools.islice(lines, _HEADER_WITHIN))
    shape = _with_header(top, reading) or _with_path_header(top, reading) or _without_header(top, reading, exists)
    first_row, separator, header = shape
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


def parquet(file: IO[bytes]) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ReadError("reading Parquet needs another package; run: pip install pyarrow") from error
    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(file).iter_batches(1000) for row in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))
    except (pyarrow.ArrowException, OSError) as error:
        raise ReadError(f"it is not a whole Parquet file ({error})") from error


def one_hot_columns(top: Sequence[Record], reading: Reading) -> list[str]:
    """The classes of a table that has no column of labels, but one for each class, with a 1 in one of them."""
    header = list(top[0][1]) if top else []
    if reading.label_column or "label" in (roles := columns.roles(header, reading)):
        return []
    taken = [at for role, at in roles.items() if role != "mask"]
    others = [name for at, name in enumerate(header) if name.strip() and at not in taken]
    found = [name for name in others if all(_flag(values.get(name)) is not None for _, values in top)]
    single = sum(sum(bool(_flag(values.get(name))) for name in found) == 1 for _, values in top)
    return found if len(found) > 1 and 2 * single >= len(top) else []


def one_hot(records: Iterable[Record], classes: Sequence[str], notes: Notes) -> Iterator[Record]:
    for where, values in records:
        flags = {name: _flag(values.get(name)) for name in classes}
        if odd := [name for name, flag in flags.items() if flag is None]:
            raise ReadError(f"{where} has {values[odd[0]]!r} for the class {odd[0]!r}; give 0 or 1")
        ticked = [name for name, flag in flags.items() if flag and name.strip().lower() not in _NO_CLASS]
        if len(ticked) == 1:
            yield where, {name: cell for name, cell in values.items() if name not in flags} | {"label": ticked[0]}
        else:
            notes.pass_over("images with several labels" if ticked else "images with no label", where)


def _flag(cell: object) -> bool | None:
    return _FLAGS.get(re.sub(r"[.,]0+$", "", str(cell).strip().lower()))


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


def _with_path_header(top: list[str], reading: Reading) -> _Shape | None:
    """A header with no column of labels is one only if rows of its width follow."""
    for at, separator, cells in _readings(top, _SEPARATORS):
        if len(_filled(cells)) > 2 and not _images(cells) and "path" in columns.roles(cells, reading):
            below = (row for _, _, row in _readings(top[at + 1 :], separator) if _filled(row))
            if not reading.label_column and len(next(below, [])) > 2:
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
