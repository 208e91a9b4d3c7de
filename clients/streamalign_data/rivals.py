"""Label files that lie beside class folders. One that says something else wins, or stops the reading."""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from streamalign_data import names, splits, tables
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.items import Row
from streamalign_data.listing import Listing
from streamalign_data.notes import Notes

Folders = Mapping[str, tuple[str, str | None]]  # the class and the split of each

BY_FOLDERS = "pass --label-level to go by the folders"
_LABEL_NAME = re.compile(r"label|annotation|metadata|ground.?truth", re.IGNORECASE)
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".xml")
_CELL_END = re.compile(r"""[\r\n\t,;|:"'<>\[\]{}]+|(?<=\.\w{3}) """)
_READ_BYTES, _READ_ROWS = 1 << 20, 10_000
_NEARLY_ALL = 0.9


def is_named_as_labels(name: str) -> bool:
    return bool(_LABEL_NAME.search(posixpath.basename(name)))


def contradiction(rows: Iterable[Row], folders: Folders) -> str | None:
    for row in rows:
        if (folder := folders.get(posixpath.dirname(row.name))) and folder[0] != row.label:
            return f"calls {row.name} {row.label!r}, but its folder is {folder[0]!r}"
    return None


def overrules(rows: Iterable[Row], folders: Folders, images: int) -> bool:
    """Whether the folders are only places: the file labels nearly all images, in other words that cut across them."""
    pairs, listed = set(), 0
    for name, same in itertools.groupby(rows, lambda row: row.name):
        if folder := folders.get(posixpath.dirname(name)):
            pairs |= {(folder[0].casefold(), row.label.casefold()) for row in same}
            listed += 1
    places, labels = {place for place, _ in pairs}, {label for _, label in pairs}
    return not places & labels and len(pairs) > max(len(places), len(labels)) and listed >= _NEARLY_ALL * images


def check_unread(listing: Listing, unfit: Mapping[str, ReadError], folders: Folders, notes: Notes) -> None:
    """Stops if a file that gave no labels looks as if it holds some."""
    others = (name for name in listing.of_kind("other") if names.ends(name, _OTHER_FORMATS))
    for name in itertools.islice(others, _READ_ROWS):
        if is_named_as_labels(name) and not listing.with_stem(posixpath.splitext(name)[0], "image"):
            location = listing.tree.location(name)
            raise ReadError(f"{location} is of a kind that is not read; save its labels as CSV UTF-8, or {BY_FOLDERS}")
        notes.pass_over("spreadsheets and XML files, in which no labels are looked for", name)
    for name, error in unfit.items():
        named, words = _contents(listing, name, folders)
        if isinstance(error, NoLabelsError):
            # A word that comes with some images and not with all is a label, or could be one.
            own = {label for label, _ in folders.values()}
            may_label = not own & words.keys() and any(1 < count < named for count in words.values())
        else:
            may_label = named > 0 or is_named_as_labels(name)
        if may_label:
            raise ReadError(f"{error}; or {BY_FOLDERS}")
        if named or is_named_as_labels(name) or not words:  # a failed export leaves an empty file
            notes.say(f"The folders are the classes, since no labels came from {error}")


def _contents(listing: Listing, name: str, folders: Folders) -> tuple[int, Counter[str]]:
    """How many images in class folders a file of any format names, and the other words in it."""
    try:
        with listing.tree.open(name) as file:
            if names.ends(name, (".parquet",)):
                text = str([values for _, values in itertools.islice(tables.parquet(file), _READ_ROWS)])
            else:
                text = file.read(_READ_BYTES).replace(b"\0", b"").decode(errors="replace")
    except ReadError:
        return 0, Counter()
    named, words = set(), Counter[str]()
    for cell in filter(None, map(str.strip, _CELL_END.split(text))):
        if not names.ends(cell, names.IMAGES):
            words.update([cell] if cell[0].isalpha() and not splits.word_of(cell) else [])
        elif any(posixpath.dirname(each) in folders for each in listing.called(re.split(r"[/\\]", cell)[-1])):
            named.add(cell)
    return len(named), words
