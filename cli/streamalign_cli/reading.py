"""The flags of the commands that read a data set, and what `--dry-run` prints."""

import functools
import inspect
import logging
import signal
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamalign_cli import terminal

if TYPE_CHECKING:
    from streamalign_data import DataSet, Part

logger = logging.getLogger(__name__)

Data = Annotated[str, typer.Argument(help="Class folders, a zip or tar file, a manifest, or a URL of one.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show how the data is read.")]
GoodOnDryRun = Annotated[
    list[str] | None, typer.Option(help="With --dry-run: read as for an inspection model with this good class.")
]

_COLUMN = "A manifest's column of {}, by name or, with no header, by number."
_FLAGS: dict[str, Any] = {
    "split": Annotated[str | None, typer.Option(help="train, validation, test or all.")],
    "include": Annotated[list[str] | None, typer.Option(help="Only files or folders like this, as in '*.jpg'.")],
    "exclude": Annotated[list[str] | None, typer.Option(help="No files or folders like this.")],
    "label_level": Annotated[
        int | None, typer.Option(min=-1, help="The classes are the folders this far down; -1 takes the innermost.")
    ],
    "nested": Annotated[bool | None, typer.Option("--nested", help="Make labels such as 'Apple > Gala' of folders.")],
    "keep_folder": Annotated[list[str] | None, typer.Option(help="A class with a name such as no_label.")],
    "keep_masks": Annotated[bool | None, typer.Option("--keep-masks", help="Take what looks like masks as images.")],
    "path_column": Annotated[str | None, typer.Option(help=_COLUMN.format("paths"))],
    "label_column": Annotated[str | None, typer.Option(help=_COLUMN.format("labels"))],
    "id_column": Annotated[str | None, typer.Option(help=_COLUMN.format("sample ids"))],
    "images": Annotated[str | None, typer.Option(help="Where a manifest's images are. [default: beside it]")],
    "max_unpacked_gb": Annotated[
        float | None, typer.Option(min=0, help="For each archive. [default: 100 times its size, or 0.25 if more]")
    ],
}


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these flags in place of its parameter `reading`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from streamalign_data import Reading

        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unpacked archives are removed
        given = {name: value for name in _FLAGS if (value := arguments.pop(name))}
        command(**arguments, reading=Reading(**given))

    parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _FLAGS.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def show_understood(found: "DataSet", part: "Part", json: bool, test: "Part | None" = None) -> None:
    """`test` is the split that `part` would be scored on."""
    from streamalign_client import ReadError

    examples: dict[str, str] = {}
    present, missing, marked, first_error = Counter[str](), 0, 0, None
    for item in part:
        try:
            item.size()
        except ReadError as error:
            missing, first_error = missing + 1, first_error or error
        else:
            label = unicodedata.normalize("NFC", item.label.strip())
            examples.setdefault(label, item.location)
            present[label] += 1
            marked += bool(item.marks)
    classes = dict(sorted(present.items()))
    if missing == len(part):
        raise ReadError(f"none of the images of {found.location} is there ({first_error}); see --images")
    if missing:
        logger.warning("%d images are missing: %s", missing, first_error)
    tested = test.classes if test else {}
    if json:
        facts = {"layout": found.layout, "split": part.split, "images": present.total(), "classes": classes}
        more = {
            "splits": found.splits,
            "missing": missing,
            "marked": marked,
            "examples": examples,
            "notes": found.notes,
        }
        return terminal.say_json(facts | ({"test_classes": tested} if test else {}) | more)
    split = f", the {part.split} split" if part.split else ""
    marks = f", {marked} with marks" if marked else ""
    terminal.say(f"{found.location} ({found.layout}{split}): {present.total()} images in {len(classes)} classes{marks}")
    counts = dict.fromkeys([*tested, *part.classes], 0) | classes
    return terminal.table(
        ["label", "images", *([test.split or ""] if test else []), "such as"],
        (
            [label, count, *([tested.get(label, 0)] if test else []), examples.get(label, "")]
            for label, count in sorted(counts.items())
        ),
    )
