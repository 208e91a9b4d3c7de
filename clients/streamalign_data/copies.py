"""Sample ids for images that come with none. An id follows the content, so it outlasts a move or a new name."""

from streamalign_data import names, scratch
from streamalign_data.errors import ReadError
from streamalign_data.items import Item, digest

_SCHEMA = """
CREATE TABLE claims (digest TEXT, copy INTEGER, label TEXT, location BLOB);
CREATE INDEX by_digest ON claims (digest, copy);
CREATE INDEX by_location ON claims (location, label);
"""


class TwoLabelsError(ReadError):
    """The same image came earlier under another label."""


class Copies:
    """Copies of an image in one class are numbered, so the set of their ids does not depend on their order."""

    def __init__(self) -> None:
        self._db = scratch.database(self, _SCHEMA)

    def claim(self, item: Item, content: bytes) -> str:
        key = digest(item, content)
        query = "SELECT copy, label, location FROM claims WHERE digest = ? AND copy > 0 ORDER BY copy DESC LIMIT 1"
        last, label, location = self._db.execute(query, (key,)).fetchone() or (0, item.label, b"")
        copy = last + 1 if label == item.label else 0
        self._db.execute(
            "INSERT INTO claims VALUES (?, ?, ?, ?)", (key, copy, item.label, names.to_blob(item.location))
        )
        if not copy:
            both = f"{names.from_blob(location)} is {label!r}, and {item.location} is {item.label!r}"
            raise TwoLabelsError(f"One image has two labels: {both}")
        return key if copy == 1 else f"{key}-{copy}"

    def release(self, location: str, label: str) -> list[str]:
        """A file is gone, which frees its id. Returns where its image lies too; those files must claim theirs anew."""
        query = "DELETE FROM claims WHERE digest IN (SELECT digest FROM claims WHERE location = ? AND label = ?)"
        rows = self._db.execute(f"{query} RETURNING location", (names.to_blob(location), label))
        return [names.from_blob(each) for (each,) in rows.fetchall()]
