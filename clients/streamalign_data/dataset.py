"""The one reader of `learn`, `eval` and `score`. Its list of images is kept on disk."""

import hashlib
import json
import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from streamalign_data import names, scratch, splits
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.items import Item, Row, item_of
from streamalign_data.layouts import Layout
from streamalign_data.manifests import Manifest
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.shapes import Box, Shape
from streamalign_data.sources import list_files, open_source
from streamalign_data.trees import Folder

logger = logging.getLogger("streamalign_data")

_SCHEMA = "CREATE TABLE samples (name BLOB, label TEXT, sample_id TEXT, word TEXT, box TEXT, marks TEXT)"
_IN_PART = "word IN (SELECT value FROM json_each(?))"


class DataSet:
    """`tell` gets each note, with a key that stays the same while a count in it grows."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        reading: Reading | None = None,
        tell: Callable[[str, str], None] = lambda _, note: logger.warning("%s", note),
    ) -> None:
        self._reading, self._tell = reading or Reading(), tell
        self.notes: list[str] = []
        self._db, self._counts = scratch.database(self, _SCHEMA), Counter[tuple[str, str]]()
        self.tree, manifest_name = open_source(source, self._reading)
        self.location, self.is_manifest = self.tree.location(manifest_name or ""), manifest_name is not None
        notes = Notes()
        if manifest_name:
            images = open_source(self._reading.images, self._reading)[0] if self._reading.images else None
            manifest = Manifest(self.tree, manifest_name, self._reading, notes, images)
            self.tree = images or self.tree
            self._add(manifest.rows(), notes)
            self.layout = manifest.layout
        elif self._reading.images:
            raise ReadError(f"--images goes with a manifest, and {self.location} is not one")
        else:
            listing = list_files(self.tree, self._reading)
            self.tree, layout = listing.tree, Layout(listing, self._reading, notes)
            self._add(layout.rows(), notes)
            self.layout = layout.name
        for key, note in notes.lines().items():
            self._note(note, key)
        if not self._counts:
            raise NoLabelsError(f"{self.location} has no labeled images")
        self._splits = splits.settle({word for word, _ in self._counts}, self.is_manifest)

    @property
    def is_on_disk(self) -> bool:
        """Whether each image is a file of its own, and not in an archive or a store."""
        return isinstance(self.tree, Folder)

    @property
    def splits(self) -> dict[str, int]:
        """Images by split, if there are splits. Those in none count as training images."""
        counts = Counter[str]()
        for (word, _), count in self._counts.items():
            counts[self._splits[word] or splits.TRAIN] += count
        return dict(counts) if any(self._splits.values()) else {}

    def everything(self) -> "Part":
        return Part(self, None, list(self._splits))

    def to_teach(self) -> "Part":
        """The training split, unless another was asked for."""
        part = self._asked() or self._part(splits.TRAIN)
        if part is None:
            raise NoLabelsError(
                f"{self.location} holds only the split {names.some(self.splits)}, which is not taught unasked; "
                f"pass --split {min(self.splits)}"
            )
        if not self._reading.split and (others := self.splits.keys() - {splits.TRAIN}):
            self._note(f"Teaching only the training split, and not {names.some(others)}")
        return self._without_replaced(part)

    def to_score(self) -> "Part":
        part = self._asked() or self.held_out() or self.everything()
        if part.split and not self._reading.split:
            self._note(f"Scoring only the {part.split} split")
        return part

    def held_out(self) -> "Part | None":
        """The test split, or else the validation split, unless it was asked for as the one to teach."""
        asked = self._asked()
        parts = filter(None, map(self._part, (splits.TEST, splits.VALIDATION)))
        return next((part for part in parts if not asked or not set(asked.words) & set(part.words)), None)

    def _asked(self) -> "Part | None":
        if not (word := (self._reading.split or "").lower()):
            return None
        if word not in splits.SPLITS and self._splits.get(word):  # one of several, such as test_public
            return Part(self, self._splits[word], [word])
        part = self.everything() if word == "all" else self._part(splits.SPLITS.get(word, word))
        if part is None:
            has = f"it has {names.some(self.splits)}" if self.splits else "it is not divided into splits"
            raise NoLabelsError(f"{self.location} has no labeled images in the split {word!r}; {has}")
        return part

    def _part(self, split: str) -> "Part | None":
        words = [word for word, each in self._splits.items() if (each or splits.TRAIN) == split]
        return Part(self, split if self.splits else None, words) if words else None

    def _note(self, note: str, key: str | None = None) -> None:
        self.notes.append(note)
        self._tell(key or note, note)

    def _add(self, rows: Iterable[Row], notes: Notes) -> None:
        for row in rows:
            if row.marks and self._reading.is_good(row.label):
                if any(not shape.mask for shape in row.marks):
                    notes.pass_over("good images with outlined defects", row.name)
                    continue
                row = row._replace(marks=())
            outlines = row.box and json.dumps(row.box), json.dumps(row.marks)
            values = names.to_blob(row.name), row.label, row.sample_id, row.split or "", *outlines
            try:
                self._db.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?)", values)
            except UnicodeEncodeError as error:
                raise ReadError(
                    f"{error.object.encode(errors='backslashreplace').decode().replace('udc', 'x')} in {self.location} "
                    "is not UTF-8, so it cannot be a label; rename it, or pack the archive with UTF-8 names"
                ) from error
            self._counts[row.split or "", row.label] += 1

    def _without_replaced(self, part: "Part") -> "Part":
        """Of the rows with one sample id, the last stands, as it would on the server."""
        query = f"""DELETE FROM samples WHERE {_IN_PART} AND sample_id IS NOT NULL AND rowid NOT IN
                    (SELECT max(rowid) FROM samples WHERE {_IN_PART} AND sample_id IS NOT NULL GROUP BY sample_id)"""
        if count := self._db.execute(query, (json.dumps(part.words),) * 2).rowcount:
            self._note(f"Passing over {count} rows whose sample_id comes again in a later row")
            rows = self._db.execute("SELECT word, label, count(*) FROM samples GROUP BY word, label")
            self._counts = Counter({(word, label): count for word, label, count in rows})
        return part

    def _items(self, words: Collection[str], order: str, seed: int = 0) -> Iterator[Item]:
        self._db.create_function("lot", 1, lambda name: hashlib.sha256(b"%d %b" % (seed, name)).digest()[:8])
        query = f"SELECT name, label, sample_id, box, marks FROM samples WHERE {_IN_PART} ORDER BY {order}"
        for name, label, sample_id, box, marks in self._db.execute(query, (json.dumps(words),)):
            shapes = tuple(Shape(kind, at and Box(*at), *rest) for kind, at, *rest in json.loads(marks))
            row = Row(names.from_blob(name), label, sample_id, None, box and Box(*json.loads(box)), shapes)
            yield item_of(row, self.tree)


@dataclass(frozen=True)
class Part:
    """Some of a data set's images. Iterating gives them in the order of the manifest, or of their names."""

    whole: DataSet
    split: str | None
    words: list[str]  # the spellings of its split

    @property
    def classes(self) -> dict[str, int]:
        """Images by label, spelled as a model will spell it."""
        counts = Counter[str]()
        for (word, label), count in self.whole._counts.items():
            if word in self.words:
                counts[unicodedata.normalize("NFC", label.strip())] += count
        return dict(sorted(counts.items()))

    def __len__(self) -> int:
        return sum(self.classes.values())

    def __iter__(self) -> Iterator[Item]:
        return self.whole._items(self.words, "rowid")

    def shuffled(self, seed: int) -> Iterator[Item]:
        """By lots that go with the names, so that more files leave the order of the others as it was."""
        return self.whole._items(self.words, "lot(CAST(name || ifnull(box, '') AS BLOB)), rowid", seed)

    def interleaved(self) -> Iterator[Item]:
        """Each class in its own order, spread evenly over the stream."""
        place = "(row_number() OVER (PARTITION BY label ORDER BY rowid) - 0.5) / count(*) OVER (PARTITION BY label)"
        return self.whole._items(self.words, f"{place}, rowid")
