"""`classes add`, and the files of names that it reads."""

import codecs
import csv
import io
import itertools
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Key, ModelName, Url, connect

Names = list[tuple[str, str | None]]  # labels with their descriptions

_AT_ONCE = 64  # the server reads them before it answers
_LABEL_COLUMNS = ("label", "name", "class", "class name")


def add(
    labels: Annotated[list[str] | None, typer.Argument(help="As in 'Granny Smith' or 'Apple > Gala'.")] = None,
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    description: Annotated[list[str] | None, typer.Option(help="How it looks; one for each label.")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A name on each line, or a CSV with the columns label and description.")
    ] = None,
    known: Annotated[bool, typer.Option("--known", help="Also read the names of the classes that it has.")] = False,
) -> None:
    """Add classes by name, before they have photos. It needs the bundle siglip."""
    if description and len(description) != len(labels or ()):
        raise typer.BadParameter("give one --description for each label, or none")
    given: Names = [*itertools.zip_longest(labels or (), description or ())]
    given += read_names(file) if file else []
    if not (given or known):
        raise typer.BadParameter("give labels, --file or --known")
    with connect(url, key, retry_seconds=30, model=model) as client, terminal.Bars() as bars:
        names = [*(dict.fromkeys(each.label for each in (client.classes() if known else ())) | dict(given)).items()]
        size, advance = min(_AT_ONCE, client.model().limits["max_images"]), bars.counter("Reading", len(names))
        updates = []
        for start in range(0, len(names), size):
            batch = dict(names[start : start + size])
            updates.append(client.add_classes([*batch], [*batch.values()], wait=True))
            advance(len(batch))
    terminal.say(f"Read {len(names)} names, of which {sum(len(each.new_classes) for each in updates)} are new classes")
    for warning in (warning for each in updates for warning in each.warnings):
        terminal.say("Warning:", warning)


def read_names(path: Path) -> Names:
    from streamalign_client import ReadError

    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ReadError(f"{path} is not UTF-8 text; save it as that") from error
    try:
        names = _table(text.strip())
    except (csv.Error, ValueError) as error:
        raise ReadError(f"{path}: {error}") from error
    if names is None and path.suffix.lower() in (".csv", ".tsv") and any(each in text for each in ",;\t"):
        raise ReadError(f"{path} has no column `label`; start it with the line `label,description`")
    if not (names := [(line.strip(), None) for line in text.splitlines() if line.strip()] if names is None else names):
        raise ReadError(f"{path} has no names")
    return names


def _table(text: str) -> Names | None:
    """None if the first line names no column of labels."""
    if text.startswith("sep="):  # Excel's
        text = text.partition("\n")[2]
    first = text.splitlines()[:1]
    separator = max(",;\t", key=lambda each: "".join(first).count(each))
    header = [cell.strip().lower() for row in csv.reader(first, delimiter=separator) for cell in row]
    if not (column := next((each for each in _LABEL_COLUMNS if each in header), None)):
        return None
    reader, names = (
        csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True),
        Names(),
    )
    for cells in (cells for cells in reader if reader.line_num > 1 and any(map(str.strip, cells))):
        row = dict(zip(header, map(str.strip, cells), strict=False))
        if any(map(str.strip, cells[len(header) :])):
            raise ValueError(f"line {reader.line_num} has more cells than the header; put quotes around {separator!r}")
        if not row.get(column):
            raise ValueError(f"line {reader.line_num} has no {column}")
        names.append((row[column], row.get("description") or None))
    return names
