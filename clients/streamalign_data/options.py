"""What a user can say about a data set, where its layout leaves a doubt."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True, kw_only=True)
class Reading:
    split: str | None = None  # or "all"
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label_level: int | None = None  # 1 for the folders just below the one given, and -1 for the innermost
    nested: bool = False  # a label is the path of its folders, as in `Apple > Gala`
    keep_folder: Sequence[str] = ()  # classes with names such as `no_label`
    keep_masks: bool = False
    path_column: str | None = None  # a name, or a number from 1
    label_column: str | None = None
    id_column: str | None = None
    images: str | None = None  # where a manifest's images are, if not beside it
    max_unpacked_gb: float | None = None
    good: Sequence[str] = ()  # an inspection model's classes of sound parts; outlines and masks then mark defects

    def is_good(self, label: str) -> bool:
        return _folded(label) in map(_folded, self.good)

    def admits(self, name: str) -> bool:
        return (not self.include or _matches(name, self.include)) and not _matches(name, self.exclude)


def _folded(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip()).casefold()


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern fits any run of a path's parts, so `test` takes a folder and `*.png` a file, at any depth."""
    parts = name.lower().split("/")
    return any(
        _starts_with(parts[start:], pattern.lower().replace("\\", "/").removeprefix("./").strip("/").split("/"))
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
        for start in range(len(parts))
    )


def _starts_with(parts: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_starts_with(parts[start:], pattern[1:]) for start in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _starts_with(parts[1:], pattern[1:])
