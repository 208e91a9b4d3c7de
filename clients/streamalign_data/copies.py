"""Which images of a stream have come before, under any name."""

from streamalign_data import names, scratch
from streamalign_data.items import Item

_SCHEMA = """
CREATE TABLE files (digest TEXT, label TEXT, location BLOB);
CREATE INDEX by_digest ON files (digest);
CREATE INDEX by_location ON files (location, label);
"""


class Copies:
    def __init__(self) -> None:
        self._db = scratch.database(self, _SCHEMA)

    def earlier(self, item: Item, digest: str) -> tuple[str, str] | None:
        """Takes note of the item. Returns the location and label of the first with its digest, if that is another."""
        query = "SELECT location, label FROM files WHERE digest = ? ORDER BY rowid LIMIT 1"
        first = self._db.execute(query, (digest,)).fetchone()
        self._db.execute("INSERT INTO files VALUES (?, ?, ?)", (digest, item.label, names.to_blob(item.location)))
        return (names.from_blob(first[0]), first[1]) if first else None

    def release(self, location: str, label: str) -> list[str]:
        """A file is gone. Returns where its image lies too, since one of those now comes first."""
        query = "DELETE FROM files WHERE digest IN (SELECT digest FROM files WHERE location = ? AND label = ?)"
        rows = self._db.execute(f"{query} RETURNING location", (names.to_blob(location), label))
        return [names.from_blob(each) for (each,) in rows.fetchall()]
