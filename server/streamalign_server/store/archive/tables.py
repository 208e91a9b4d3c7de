"""The archive's tables: its images, and the class that each sample has had at each version."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from streamalign import storage
from streamalign.config import Settings
from streamalign.memory.classes import Classes

_SINCE_FORMAT_1 = (
    """CREATE TABLE samples (
    version INTEGER, position INTEGER, class_id INTEGER, sample_id TEXT, png BLOB, PRIMARY KEY (version, position))""",
    "CREATE TABLE classes (only INTEGER PRIMARY KEY, record BLOB)",
)
# A member is a sample that was learned, and its image, if it has one, is the row of `samples` at the same place.
# Its `class_id` is c while the model counts it, ~c once it was taken out of c, and NULL once c is gone or undone.
# A move holds the class that a member had before that version.
_SINCE_FORMAT_2 = (
    """CREATE TABLE {0}.members (
    id INTEGER PRIMARY KEY, version INTEGER, position INTEGER, key INTEGER, class_id INTEGER,
    name TEXT DEFAULT '', time REAL DEFAULT 0, erased INTEGER DEFAULT 0, UNIQUE (version, position))""",
    "CREATE INDEX {0}.members_by_key ON members (key)",
    "CREATE INDEX {0}.members_by_class ON members (class_id)",
    "CREATE TABLE {0}.moves (version INTEGER, member INTEGER, class_id INTEGER, PRIMARY KEY (version, member))",
    "CREATE TABLE {0}.versions (version INTEGER PRIMARY KEY, accepted REAL, applied INTEGER)",
    "CREATE TABLE {0}.summary (only INTEGER PRIMARY KEY, record BLOB)",
)


@dataclass(frozen=True)
class Summary:
    """The model at the last version that the archive has followed."""

    version: int
    serial: int
    settings: Settings
    counts: Tensor | None  # samples by class id; format 1 did not keep them


class Tables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def create(self, found: int, schema: str) -> None:
        """What format `found` lacks."""
        for statement in (*(() if found else _SINCE_FORMAT_1), *_SINCE_FORMAT_2):
            self.db.execute(statement.format(schema))

    def summary(self) -> Summary:
        found = self.db.execute("SELECT record FROM summary").fetchone()
        return storage.loads(Summary, found[0], "the archive's summary") if found else Summary(0, 0, {}, None)

    def classes(self) -> Classes:
        found = self.db.execute("SELECT record FROM classes").fetchone()
        return storage.loads(Classes, found[0], "the archive's classes") if found else Classes()

    def keep(self, table: str, record: Summary | Classes) -> None:
        self.db.execute(f"INSERT OR REPLACE INTO {table} VALUES (1, ?)", (storage.dumps(record),))

    def add(self, version: int, key: int, class_id: int, name: str, time: float) -> None:
        self.db.execute(
            """INSERT INTO members (version, position, key, class_id, name, time)
            SELECT ?1, coalesce(max(position) + 1, 0), ?2, ?3, ?4, ?5 FROM members WHERE version = ?1""",
            (version, key, class_id, name, time),
        )

    def move(self, version: int, to: str, where: str, values: Iterable[dict[str, int | None]]) -> None:
        """Give the members `where` the class `to`, for each of `values`. Both are SQL."""
        rows, differs = [each | {"now": version} for each in values], f"{where} AND class_id IS NOT ({to})"
        self.db.executemany(f"INSERT OR IGNORE INTO moves SELECT :now, id, class_id FROM members WHERE {differs}", rows)
        self.db.executemany(f"UPDATE members SET class_id = {to} WHERE {differs}", rows)

    def take_out(self, version: int, where: str, values: Iterable[dict[str, int | None]]) -> None:
        self.move(version, "~class_id", f"{where} AND class_id >= 0", values)

    def move_class(self, version: int, source: int, target: int | None) -> None:
        to = "CASE WHEN class_id < 0 THEN ~:target ELSE :target END"
        self.move(version, to, "class_id IN (:source, ~:source)", [{"source": source, "target": target}])

    def go_back(self, version: int, to: int) -> None:
        """As a new version, give each member the class that it had at `to`."""
        self.move(version, ":class_id", "id = :id AND version <= :to", self._classes_at(to))
        self.move(version, "NULL", "version > :to", [{"to": to}])

    def rewind(self, to: int) -> None:
        """Forget the later versions."""
        self.db.executemany("UPDATE members SET class_id = :class_id WHERE id = :id", self._classes_at(to))
        for table in ("moves", "members", "samples", "versions"):
            self.db.execute(f"DELETE FROM {table} WHERE version > ?", (to,))

    def destroy(self, where: str, values: Iterable[dict[str, int]], erased: bool) -> None:
        """The image, the id and the name go for good."""
        rows = list(values)
        places = f"SELECT version, position FROM members WHERE {where}"
        self.db.executemany(f"DELETE FROM samples WHERE (version, position) IN ({places})", rows)
        self.db.executemany(f"UPDATE members SET name = '', erased = erased OR {int(erased)} WHERE {where}", rows)

    def _classes_at(self, version: int) -> list[dict[str, int | None]]:
        """Of the members that have moved since."""
        first_moves = "SELECT member, class_id, min(version) FROM moves WHERE version > ? GROUP BY member"
        found = self.db.execute(first_moves, (version,))
        return [{"id": id_, "class_id": class_id, "to": version} for id_, class_id, _ in found]
