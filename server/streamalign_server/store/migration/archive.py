"""Reads the SQLite archive of formats 1 and 2, which has each learned image as a PNG at the model's resolution."""

import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from streamalign import storage
from streamalign.memory.sample_ids import given_id, given_key, key_of
from streamalign.model.state import State

Position = tuple[int, int]  # a version, and a row of its batch
Facts = tuple[int, int, int, str, str, float]  # a sample's key, class id, version, id, name and time


class Archive:
    def __init__(self, path: Path) -> None:
        # Without a write-ahead log nobody has it open, and `ro` would make one.
        how = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        self._path, self._db = path, sqlite3.connect(f"{path.resolve().as_uri()}?{how}", 30, uri=True)

    def close(self) -> None:
        self._db.close()

    def samples(self, state: State, is_old: bool) -> Iterator[tuple[Facts, bytes]]:
        """Those of `state` that have an image. Past its ids, only an old state takes the archive's word."""
        found = int(self._db.execute("PRAGMA user_version").fetchone()[0])
        if found > 2:
            raise storage.NewerFormatError(f"{self._path} has format {found}; upgrade StreamAlign")
        if not found:
            return
        classes = self._classes_of_format_1(state.version) if found == 1 else self._classes_of_format_2(state.version)
        query = "SELECT version, position, key, name, time FROM members"
        about = {(row[0], row[1]): row[2:] for row in self._db.execute(query)} if found == 2 else {}
        ids = {(row[0], row[1]): row[2] for row in self._db.execute("SELECT version, position, sample_id FROM samples")}
        keys = _keys_in_the_ledger(state, {at: classes.get(at) for at in ids if ids[at] is None})
        keys |= {at: key_of(id_) for at, id_ in ids.items() if id_ is not None}
        keys |= {at: key for at, (key, _, _) in about.items() if key is not None}
        places = {keys.get(at, given_key(*at)): at for at in sorted(ids) if at[0] <= state.version and at in classes}
        known, living = (
            {key: each.class_id for key, each in state.known([*places]).items()},
            set(state.classes.ids.values()),
        )
        window = int(state.ledger.pages[0].versions[0]) if state.ledger.pages else state.version + 1
        for key, at in places.items():
            if (class_id := known.get(key, classes[at] if is_old and at[0] < window else None)) in living:
                (png,) = self._db.execute("SELECT png FROM samples WHERE version = ? AND position = ?", at).fetchone()
                _, name, time = about.get(at, (None, "", 0.0))
                yield (key, class_id, at[0], ids[at] or given_id(key), name, time), png

    def _classes_of_format_2(self, version: int) -> dict[Position, int]:
        """A move holds the class that a member had before that version. One that was taken out has a negative class."""
        query = """SELECT members.version, position, CASE WHEN member IS NULL THEN members.class_id ELSE earlier END
        FROM members LEFT JOIN (SELECT member, class_id AS earlier, min(version) FROM moves WHERE version > ?
        GROUP BY member) ON member = id"""
        rows = self._db.execute(query, (version,))
        return {(batch, row): class_id for batch, row, class_id in rows if class_id is not None and class_id >= 0}

    def _classes_of_format_1(self, version: int) -> dict[Position, int]:
        """It kept a list of changes, which are played in order."""
        changes = {at: rest for at, *rest in self._db.execute("SELECT * FROM changes WHERE version <= ?", (version,))}
        restored = [(at, change[1]) for at, change in changes.items() if change[0] == "restore"]
        since, snapshot = max(restored, default=(-(2**62), None))
        classes = {} if snapshot is None else self._classes_of_format_1(snapshot)
        query = "SELECT version, position, class_id FROM samples WHERE version > ? AND version <= ? ORDER BY version"
        rows = itertools.groupby(self._db.execute(query, (since, version)), lambda row: row[0])
        batches = {at: {(at, row): class_id for _, row, class_id in group} for at, group in rows}
        for at in sorted(each for each in changes.keys() | batches.keys() if each > since):
            match changes.get(at, ["learn"] if at <= 0 else None):  # other rows were left by a log that was lost
                case ["learn", *_]:
                    classes |= batches.get(at, {})
                case ["merge", source, target]:
                    classes = {place: target if each == source else each for place, each in classes.items()}
                case ["retract", batch, _]:
                    classes = {place: each for place, each in classes.items() if place[0] != batch}
        return classes


def _keys_in_the_ledger(state: State, classes: dict[Position, int | None]) -> dict[Position, int]:
    """Format 1 kept no key for a sample that came without an id.

    Its position counts from its batch's first serial. Either side may lack rows, so that is sought where classes agree.
    """
    batches: dict[int, dict[int, tuple[int, int]]] = {}
    for page in state.ledger.pages:
        columns = (each.tolist() for each in (page.versions, page.serials, page.class_ids, page.keys))
        for version, serial, class_id, key in zip(*columns, strict=True):
            batches.setdefault(version, {})[serial] = class_id, key
    keys, counted = (
        dict[Position, int](),
        sorted(at for at, each in classes.items() if each is not None and at[0] in batches),
    )
    for version, group in itertools.groupby(counted, lambda at: at[0]):
        members, batch = list(group), batches[version]
        starts = (serial - members[0][1] for serial in batch)
        for first in sorted((each for each in starts if each <= min(batch)), reverse=True):
            if all(batch.get(first + at[1], (None,))[0] == classes[at] for at in members):
                keys |= {at: batch[first + at[1]][1] for at in members}
                break
    return keys
