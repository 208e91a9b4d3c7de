"""Manifests, as programs and spreadsheets save them."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamalign_client.errors import ReadError

Row = tuple[Path, str, str | None]  # path, label, sample id
Cells = tuple[int, dict[str, object]]  # a line number, and its values by role

_COLUMNS = {
    "path": ("path", "file", "filepath", "filename", "image", "imagepath", "imagefile"),
    "label": ("label", "class", "classname", "category"),
    "sample_id": ("sampleid",),
}
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30


def read(manifest: Path) -> list[Row]:
    try:
        text = manifest.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ReadError(f"{manifest} cannot be read as a UTF-8 manifest ({error}); save it as CSV UTF-8") from error
    try:
        lines = _json_lines(text) if manifest.suffix.lower() in (".jsonl", ".ndjson", ".json") else _table(text)
        rows = [(number, _row(manifest.parent, number, cells)) for number, cells in lines]
        if any(row[2] for _, row in rows) and (bare := [number for number, row in rows if not row[2]]):
            raise ReadError(f"line {bare[0]} has no sample_id, though others do; give every row one")
    except (ReadError, csv.Error) as error:
        raise ReadError(f"{manifest}: {error}") from error
    return [row for _, row in rows]


def _row(folder: Path, number: int, cells: dict[str, object]) -> Row:
    texts = {}
    for role, value in cells.items():
        if isinstance(value, bool) or not isinstance(value, str | int | None):
            raise ReadError(f"line {number}: the {role} {value!r} is neither text nor an integer")
        texts[role] = "" if value is None else str(value).strip()
    for role in ("path", "label"):
        if not texts.get(role):
            raise ReadError(f"line {number} has no {role}; fill it in or remove the line")
    return folder / texts["path"].replace("\\", "/"), texts["label"], texts.get("sample_id") or None


def _roles(names: Sequence[str]) -> dict[str, int]:
    """The column of each role. Its own name wins over another spelling."""
    plain = [re.sub(r"[\W_]", "", name).lower() for name in names]
    roles = {}
    for role, spellings in _COLUMNS.items():
        wanted = spellings[:1] if spellings[0] in plain else spellings
        found = [at for at, name in enumerate(plain) if name in wanted]
        if len(found) > 1:
            raise ReadError(
                f"both {names[found[0]]!r} and {names[found[1]]!r} could be the {role}; name just one {role!r}"
            )
        if found:
            roles[role] = found[0]
    return roles


def _json_lines(text: str) -> Iterator[Cells]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise ReadError(f'line {number} is not one JSON object, such as {{"path": "a.jpg", "label": "cat"}}')
        values = list(record.values())
        yield number, {role: values[at] for role, at in _roles(list(record)).items()}


def _table(text: str) -> Iterator[Cells]:
    """The header is the first row that names a path and a label, and it shows the separator."""
    lines = io.StringIO(text).readlines()
    for skipped, separator in itertools.product(range(min(len(lines), _HEADER_WITHIN)), _SEPARATORS):
        header = next(csv.reader(lines[skipped : skipped + 1], delimiter=separator, skipinitialspace=True), [])
        if {"path", "label"} <= (roles := _roles(header)).keys():
            break
    else:
        raise ReadError("no header row names the columns `path` and `label`; add one")
    reader = csv.reader(lines[skipped + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        number = skipped + 1 + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ReadError(
                f"line {number} has more cells than the header; put quotes around a value with {separator!r}"
            )
        if any("\n" in cells[at].strip() for at in roles.values() if at < len(cells)):
            raise ReadError(f"the row that ends at line {number} has a line break in a value; is a quote left open?")
        if any(cell.strip() for cell in cells) and cells != header:
            yield number, {role: cells[at] for role, at in roles.items() if at < len(cells)}
