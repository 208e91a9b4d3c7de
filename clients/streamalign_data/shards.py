"""WebDataset: the files of a sample share their name up to its first dot, and one of them holds the label."""

import itertools
import json
import posixpath
from collections.abc import Iterable, Iterator

from streamalign_data import columns, splits
from streamalign_data.archives import Archives
from streamalign_data.errors import ReadError
from streamalign_data.items import Row
from streamalign_data.listing import Listing
from streamalign_data.notes import Notes
from streamalign_data.options import Reading

_LOOKED_AT = 20


class Sidecars:
    def __init__(self, listing: Listing, reading: Reading) -> None:
        self._listing, self._reading = listing, reading

    def are_there(self) -> bool:
        return any(self.first_rows())

    def first_rows(self) -> Iterator[Row]:
        first = itertools.islice(self._listing.of_kind("image"), _LOOKED_AT)
        return (Row(image, label) for image in first if (label := self._label(_key(image))))

    def rows(self, images: Iterable[str], notes: Notes) -> Iterator[Row]:
        tree = self._listing.tree
        mounts = set(tree.mounts.values()) if isinstance(tree, Archives) else set()
        for key, group in itertools.groupby(images, _key):
            image, *more = group
            if more:
                raise ReadError(
                    f"the sample {tree.location(image)} has a second image, {posixpath.basename(more[0])}; "
                    f"choose with --include '*{image.removeprefix(key)}'"
                )
            if label := self._label(key):
                shard = next(
                    (key[: at + 1] for at, each in enumerate(key) if each == "/" and key[: at + 1] in mounts), ""
                )
                yield Row(image, label, split=splits.word_in(shard) or splits.word_above(image, label))
            else:
                notes.pass_over("images with no label beside them", image)

    def _label(self, key: str) -> str | None:
        """From `.cls`, or a field of `.json`. The label's column may name another extension or field."""
        given = self._reading.label_column
        for name in (f"{key}.{given or 'cls'}", f"{key}.json"):
            if self._listing.has(name):
                try:
                    text = self._listing.tree.read(name).decode("utf-8-sig")
                    return self._field(json.loads(text)) if name.endswith(".json") else text.strip()
                except (ValueError, RecursionError, ReadError) as error:
                    if name.endswith(".json") and not isinstance(error, ReadError):
                        return None  # some other program's file
                    raise ReadError(f"{self._listing.tree.location(name)} holds no label: {error}") from error
        return None

    def _field(self, record: object) -> str | None:
        if not isinstance(record, dict):
            return None
        at = columns.find("label", list(record), self._reading.label_column)
        return None if at is None else columns.text("label", list(record.values())[at])


def _key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])
