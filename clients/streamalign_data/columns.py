"""The columns of a manifest, under the names that people give them."""

import functools
import re
from collections.abc import Sequence

from streamalign_data.errors import ReadError
from streamalign_data.options import Reading

# For each role, groups of spellings. A later group counts only if no column has an earlier one.
_SPELLINGS = {
    "path": (
        ("path",),
        ("file", "filepath", "filename", "image", "imagepath", "imagefile"),
        ("imagename", "img", "imgpath", "imageurl", "url", "photo", "picture"),
    ),
    "label": (("label",), ("class", "classname", "category"), ("labels", "labelname", "cls", "target", "choice")),
    "sample_id": (("sampleid",),),
    "mask": (("mask", "maskpath", "maskfile"),),
    "split": (("split",), ("subset", "dataset", "set")),
}
FLAGS = {"path": "--path-column", "label": "--label-column", "sample_id": "--id-column"}


def given(reading: Reading) -> dict[str, str]:
    chosen = {"path": reading.path_column, "label": reading.label_column, "sample_id": reading.id_column}
    return {role: str(column) for role, column in chosen.items() if column}


def roles(header: Sequence[str], reading: Reading) -> dict[str, int]:
    """The column of each role that the header has."""
    return _roles(tuple(header), tuple(given(reading).items()))


@functools.lru_cache(maxsize=16)  # each JSON object is a header of its own
def _roles(header: tuple[str, ...], chosen: tuple[tuple[str, str], ...]) -> dict[str, int]:
    found = {role: find(role, header, dict(chosen).get(role)) for role in _SPELLINGS}
    return {role: at for role, at in found.items() if at is not None}


def find(role: str, header: Sequence[str], chosen: str | None = None) -> int | None:
    if chosen in header:
        return header.index(chosen)
    spelled = [plain(name) for name in header]
    for spellings in ((plain(chosen),),) if chosen else _SPELLINGS[role]:
        found = [at for at, name in enumerate(spelled) if name in spellings]
        if len(found) > 1 and role in FLAGS:
            raise ReadError(
                f"both {header[found[0]]!r} and {header[found[1]]!r} could be the {role}; "
                f"name just one {role!r}, or choose with {FLAGS[role]}"
            )
        if found:
            return found[0]
    return None


def text(role: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise ReadError(f"the {role} {value!r} is neither text nor an integer")
    return "" if value is None else str(value).strip()


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
