"""A caller's values, as a request carries them."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamalign_data import ClientError, ReadError

Image = bytes | str | os.PathLike[str]
Label = str | int
Crop = Sequence[float]  # left, top, right and bottom, in shares of the upright image
Mark = Mapping[str, Any]  # a box, polygon or mask, with an optional label


def without_none(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def name_fields(names: Sequence[str] | None) -> dict[str, list[str]]:
    """As a field, since a part's header cannot carry every name whole."""
    return {} if names is None else {"names": [*map(printable, as_texts(names))]}


def json_fields(**fields: Sequence[object]) -> dict[str, list[str]]:
    """Those in which any image has a value."""
    return {
        name: [json.dumps(list(values))] for name, values in fields.items() if any(each is not None for each in values)
    }


def model_path(name: str) -> str:
    if not name or "/" in name:  # servers decode %2F before they route, so it would reach another route
        raise ClientError(f"{name!r} cannot name a model; use letters, digits, '.', '_' and '-'")
    return f"/models/{segment(name)}"


def segment(name: str) -> str:
    return quote(printable(name), safe="").replace(".", "%2E")


def as_texts(values: Sequence[Label | None]) -> list[str]:
    if isinstance(values, str):
        raise ClientError(f"give a list, even for one: [{values!r}]")
    # None and NaN are how a table says "no label". They go as blank, which the server names.
    return ["" if value is None or value != value else str(value) for value in values]


def file_parts(images: Sequence[Image], names: Sequence[str] | None) -> list[tuple[str, tuple[str, bytes]]]:
    if isinstance(images, str | bytes | os.PathLike) or not images:
        raise ClientError("give a list of one or more images")
    given = [""] * len(images) if names is None else as_texts(names)
    if len(given) != len(images):
        raise ClientError(f"there are {len(images)} images and {len(given)} names; give one for each image")
    try:
        parts = [
            ("bytes", each) if isinstance(each, bytes) else (Path(each).name, Path(each).read_bytes())
            for each in images
        ]
    except OSError as error:
        raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error
    return [("images", (printable(name or own), content)) for name, (own, content) in zip(given, parts, strict=True)]


def printable(name: str) -> str:
    """A file name as valid text, whatever bytes it has on disk."""
    return os.fsencode(name).decode(errors="replace")
