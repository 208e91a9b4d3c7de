"""The archive as its model's writer keeps it. A kind of change needs code here only if it destroys images."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from torch import Tensor

from streamalign.images import to_png
from streamalign.memory.sample_ids import is_given, key_of
from streamalign.model.changes import Change, Delete, Erase
from streamalign.model.learn import Learn
from streamalign.model.state import State
from streamalign_server.store.archive import files, following

logger = logging.getLogger(__name__)

# An image that was corrected into the class goes under its earlier labels too.
_OF_CLASS = """class_id IN (:id, ~:id) OR class_id NOT NULL AND key IN (
SELECT key FROM members AS last WHERE class_id = :id AND NOT EXISTS (
SELECT 1 FROM members WHERE key = last.key AND +class_id >= 0 AND +version > last.version))"""
_WITHOUT_IMAGE = """SELECT version, position, class_id, id, key FROM members WHERE {} AND +class_id >= 0
AND NOT EXISTS (SELECT 1 FROM samples WHERE version = members.version AND position = members.position)
ORDER BY position"""


class Archive:
    """A damaged file is set aside, and a new one goes on from there."""

    def __init__(self, path: Path) -> None:
        self._path, self._followed = path, -1  # the last version that this process has made the tables follow
        self._has_leftovers = True  # of destroyed images, in the write-ahead log
        try:
            self._tables = files.to_write(path)
        except Exception as error:
            if not files.is_damage(error):
                raise
            self._start_anew(error)

    def close(self) -> None:
        self._tables.db.close()

    def trouble(self) -> str | None:
        if not (damaged := sorted(self._path.parent.glob(f"{self._path.name}.*.damaged"))):
            return None
        return (
            f"The archive was damaged, and is set aside as {damaged[-1]}. A rebuild lacks its images, and an erase "
            "does not reach them; remove the file, or see docs/durability.md"
        )

    def align(self, state: State, head: int) -> None:
        """For a writer that starts from `state`, on a log that ends at `head`."""

        def work() -> None:
            if (last := self._tables.summary().version) > head:
                logger.warning("The archive drops versions %d to %d, which the log has lost", head + 1, last)
            if not state.version < last <= head:
                self._arrive_at(state)

        self._followed = -1
        self._write(work)

    def record(
        self, change: Change | None, old: State, new: State, accepted: float, pngs: Sequence[bytes] | None = None
    ) -> None:
        """`change` is None for an entry that failed. The time when it was `accepted` tells a replay from news."""
        row = (new.version, accepted, change is not None)

        def work() -> None:
            db = self._tables.db
            if db.execute("SELECT * FROM versions WHERE version = ?", row[:1]).fetchone() == row:
                return
            if self._followed != old.version:
                self._arrive_at(old)
            self._destroy(change, old)
            following.step(self._tables, old, new)
            if isinstance(change, Learn):
                self._add_images(change, new.version, pngs)
            db.execute("INSERT OR REPLACE INTO versions VALUES (?, ?, ?)", row)
            self._followed = new.version

        self._write(work)

    def scrub(self) -> None:
        """Empty the write-ahead log if destroyed images may be in it. A reader only puts that off."""
        if self._has_leftovers:
            db = self._tables.db
            db.execute("PRAGMA busy_timeout = 0")
            self._has_leftovers = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            db.execute(f"PRAGMA busy_timeout = {1000 * files.BUSY_SECONDS}")

    def _arrive_at(self, state: State) -> None:
        if self._tables.summary().version > state.version:
            self._tables.rewind(state.version)
            self._tables.keep("classes", state.classes)
            self._has_leftovers = True
        following.catch_up(self._tables, state)
        self._followed = state.version

    def _destroy(self, change: Change | None, old: State) -> None:
        match change:
            case Erase(sample_ids):
                self._tables.destroy("key = :key", [{"key": key_of(each)} for each in sample_ids], erased=True)
            case Delete(label):
                self._tables.destroy(_OF_CLASS, [{"id": old.classes.ids[label]}], erased=False)
            case _:
                return
        self._has_leftovers = True

    def _add_images(self, batch: Learn, version: int, pngs: Sequence[bytes] | None) -> None:
        """A sample that the model skips as known gives the archive its image too, if that is lacking."""
        assert isinstance(batch.pixels, Tensor)
        db, found = self._tables.db, []
        for row, sample_id in enumerate(batch.sample_ids or ()):
            members = db.execute(_WITHOUT_IMAGE.format("key = ?"), (key_of(sample_id),)).fetchall()
            found += [(row, max(members), None if is_given(sample_id) else sample_id)] if members else []
        if not batch.sample_ids:
            members = db.execute(_WITHOUT_IMAGE.format("version = ?"), (version,)).fetchall()
            found = [(row, member, None) for row, member in enumerate(members)]
        for row, (*place, id_, _), own_id in found:
            png = pngs[row] if pngs else to_png(batch.pixels[row].numpy())
            db.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", (*place, own_id, png))
            name = batch.names[row] if batch.names else ""
            db.execute("UPDATE members SET erased = 0, name = ? WHERE id = ?", (name, id_))

    def _write(self, work: Callable[[], None]) -> None:
        try:
            with self._tables.db:
                work()
            self.scrub()
        except Exception as error:
            self._followed = -1
            if not files.is_damage(error):
                raise
            self.close()
            self._start_anew(error)
            with self._tables.db:
                work()

    def _start_anew(self, error: Exception) -> None:
        aside = f"{self._path}.{time.time_ns()}.damaged"
        logger.error("%s is damaged (%s). It is set aside as %s, and a new archive begins.", self._path, error, aside)
        for suffix in ("-wal", "-shm", ""):
            if (part := Path(f"{self._path}{suffix}")).exists():
                part.replace(aside + suffix)
        self._tables = files.to_write(self._path)
