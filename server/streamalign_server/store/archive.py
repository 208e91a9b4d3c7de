"""The learned stream on disk, as lossless images at the model's resolution, so that it can be learned again.

Every write is keyed by version, so a replay of the log writes the same archive.
"""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from streamalign import storage
from streamalign.images import to_png
from streamalign.memory.classes import Classes
from streamalign.model import changes
from streamalign.model.report import Report
from streamalign_server.store import entries
from streamalign_server.store.checkpoints import Checkpoint, find_snapshot

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS samples (
    version INTEGER, position INTEGER, class_id INTEGER, sample_id TEXT, png BLOB, PRIMARY KEY (version, position));
CREATE INDEX IF NOT EXISTS by_class ON samples (class_id, version, sample_id);
CREATE INDEX IF NOT EXISTS by_sample_id ON samples (sample_id);
-- merge: class `subject` into class `target`; retract, restore: `subject` is a version
CREATE TABLE IF NOT EXISTS changes (version INTEGER PRIMARY KEY, kind TEXT, subject INTEGER, target INTEGER);
CREATE TABLE IF NOT EXISTS classes (only INTEGER PRIMARY KEY, record BLOB);
"""


@dataclass(frozen=True)
class Archived:
    row: int
    version: int
    class_id: int
    sample_id: str | None


class Archive:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        storage.check_format(self._db.execute("PRAGMA user_version").fetchone()[0], str(path))
        self._db.executescript(f"{_SCHEMA} PRAGMA user_version = {storage.FORMAT};")
        self._classes: Classes | None = None

    def close(self) -> None:
        self._db.close()

    def record(self, entry: changes.Change, before: Checkpoint, after: Checkpoint, report: Report) -> None:
        version, ids = after.version, before.state.classes.ids
        subject = target = None
        with self._db:
            match entry:
                case entries.Learn(pixels=Tensor() as pixels):
                    rows = [row for row in range(len(entry.labels)) if row not in report.skipped]
                    class_ids = [after.state.classes.ids[entry.labels[row]] for row in rows]
                    sample_ids = [entry.sample_ids[row] if entry.sample_ids else None for row in rows]
                    self._insert(version, class_ids, sample_ids, [to_png(pixels[row].numpy()) for row in rows])
                case changes.Erase():
                    values = [(sample_id, version) for sample_id in entry.sample_ids]
                    self._db.executemany("DELETE FROM samples WHERE sample_id = ? AND version < ?", values)
                case changes.Delete():
                    self._delete_class(ids[entry.label], version - 1)
                case changes.Merge():
                    subject, target = ids[entry.label], ids[entry.to]
                case changes.Retract():
                    subject = entry.version
                case entries.Restore():
                    subject = find_snapshot(before.snapshots, entry.name).version
            self._change(version, entry.kind, subject, target)
            self._keep_classes(after.state.classes)
        self._classes = after.state.classes

    def skip(self, version: int) -> None:
        """The entry failed."""
        with self._db:
            self._db.execute("DELETE FROM samples WHERE version = ?", (version,))
            self._change(version, "failed")

    def inherit(self, version: int, samples: Sequence[Archived], pngs: Sequence[bytes], classes: Classes) -> None:
        """Take over a batch of another archive, under a version before this model's first."""
        with self._db:
            self._insert(version, [each.class_id for each in samples], [each.sample_id for each in samples], pngs)
            self._change(0, "rebuild")
            self._keep_classes(classes)
        self._classes = classes

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """One consistent view, even while a server goes on writing."""
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.rollback()

    def last_version(self) -> int:
        return int(self._db.execute("SELECT max(version) FROM changes").fetchone()[0] or 0)

    def missing_versions(self, first: int) -> int:
        last, count = self._db.execute("SELECT max(version), count(*) FROM changes").fetchone()
        return int(max(last + 1 - first - count, 0)) if count else 0

    def classes(self) -> Classes:
        found = self._db.execute("SELECT record FROM classes").fetchone()
        return storage.loads(Classes, found[0], "the archive's classes") if found else Classes()

    def surviving(self) -> list[Archived]:
        """The samples that the model now stands on, in stream order, under their present classes."""
        last = self.last_version()
        retracted = {subject for kind, subject, _ in self._timeline(last)[0] if kind == "retract"}
        history, labels = self._history(last), self.classes().labels
        latest = {each.sample_id: each.row for each in history}  # a correction replaces what came before
        return [
            each
            for each in history
            if each.version not in retracted
            and labels[each.class_id] is not None
            and (each.sample_id is None or latest[each.sample_id] == each.row)
        ]

    def png(self, sample: Archived) -> bytes:
        return bytes(self._db.execute("SELECT png FROM samples WHERE rowid = ?", (sample.row,)).fetchone()[0])

    def _timeline(self, last: int) -> tuple[list[tuple[str, int, int]], list[range]]:
        """The changes in force at `last`, latest first, and the versions that restores have undone."""
        found: list[tuple[str, int, int]] = []
        undone: list[range] = []
        query = "SELECT * FROM changes WHERE version <= ? AND subject IS NOT NULL ORDER BY version DESC"
        for version, kind, subject, target in self._db.execute(query, (last,)):
            if not any(version in span for span in undone):
                found.append((kind, subject, target))
                if kind == "restore":
                    undone.append(range(subject + 1, version))
        return found, undone

    def _history(self, last: int) -> list[Archived]:
        in_force, undone = self._timeline(last)
        merged: dict[int, int] = {}
        for kind, source, target in in_force:
            if kind == "merge":
                merged[source] = merged.get(target, target)
        query = "SELECT rowid, version, class_id, sample_id FROM samples WHERE version <= ? ORDER BY version, position"
        return [
            Archived(row, version, merged.get(class_id, class_id), sample_id)
            for row, version, class_id, sample_id in self._db.execute(query, (last,))
            if not any(version in span for span in undone)
        ]

    def _delete_class(self, class_id: int, last: int) -> None:
        """An image that was corrected into this class goes under its earlier labels too."""
        history = self._history(last)
        now = {each.sample_id: each.class_id for each in history if each.sample_id is not None}
        doomed = [(each.row,) for each in history if class_id in (each.class_id, now.get(each.sample_id or ""))]
        self._db.executemany("DELETE FROM samples WHERE rowid = ?", doomed)

    def _insert(self, version: int, class_ids: list[int], sample_ids: list[str | None], pngs: Sequence[bytes]) -> None:
        self._db.execute("DELETE FROM samples WHERE version = ?", (version,))
        rows = [(version, at, *row) for at, row in enumerate(zip(class_ids, sample_ids, pngs, strict=True))]
        self._db.executemany("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", rows)

    def _change(self, version: int, kind: str, subject: int | None = None, target: int | None = None) -> None:
        self._db.execute("INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?)", (version, kind, subject, target))
        # During a replay the later changes go, so that they always match the stored classes.
        self._db.execute("DELETE FROM changes WHERE version > ?", (version,))

    def _keep_classes(self, classes: Classes) -> None:
        if classes is not self._classes:
            self._db.execute("INSERT OR REPLACE INTO classes VALUES (1, ?)", (storage.dumps(classes),))
