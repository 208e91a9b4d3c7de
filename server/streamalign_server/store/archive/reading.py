"""The archive as a rebuild reads it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from streamalign.memory.sample_ids import given_id
from streamalign_server.store.archive import files

_COUNTED = """SELECT version, position, members.class_id, key, sample_id, name, time, erased, samples.rowid NOT NULL
FROM members LEFT JOIN samples USING (version, position) WHERE members.class_id >= 0 ORDER BY version, position"""


@dataclass(frozen=True)
class Archived:
    version: int
    position: int
    class_id: int
    sample_id: str | None
    name: str
    time: float


class Contents:
    """`samples` are those that the model stands on and that have an image, in stream order, in their present classes.

    `dropped` counts, by class id, those that were erased or corrected though the model still counts them.
    `lacking` counts those whose image should be here.
    """

    def __init__(self, path: Path) -> None:
        self._tables = files.to_read(path)
        try:
            self.summary, self.classes = self._tables.summary(), self._tables.classes()
            rows = self._tables.db.execute(_COUNTED).fetchall()
        except BaseException:
            self.close()
            raise
        self.samples: list[Archived] = []
        self.dropped, self.lacking = Counter[int](), Counter[int]()
        living, latest = set(self.classes.ids.values()), {row[3]: row[0] for row in rows}
        for version, position, class_id, key, sample_id, name, time, erased, has_image in rows:
            if class_id not in living:
                continue
            if erased or (key is not None and latest[key] > version):
                self.dropped[class_id] += 1
            elif not has_image:
                self.lacking[class_id] += 1
            else:
                id_ = given_id(key) if sample_id is None and key is not None else sample_id
                self.samples.append(Archived(version, position, class_id, id_, name, time))

    def close(self) -> None:
        self._tables.db.close()

    def versions(self, first: int) -> int:
        """How many it has recorded, from `first` on."""
        return int(self._tables.db.execute("SELECT count(*) FROM versions WHERE version >= ?", (first,)).fetchone()[0])

    def png(self, sample: Archived) -> bytes:
        query = "SELECT png FROM samples WHERE version = ? AND position = ?"
        return bytes(self._tables.db.execute(query, (sample.version, sample.position)).fetchone()[0])
