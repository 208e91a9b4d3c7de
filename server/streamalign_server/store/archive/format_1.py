"""Format 1 kept images and a list of changes. Played in order, they give the members and their moves."""

import itertools
from collections import defaultdict

from streamalign.memory.ledger import Ledger
from streamalign.memory.sample_ids import key_of
from streamalign_server.store.archive.tables import Summary, Tables

# It left other rows behind when a new log used their versions again.
_VALID = "(version <= 0 OR version IN (SELECT version FROM changes WHERE kind = 'learn'))"


def migrate(tables: Tables) -> None:
    """Writes only to the tables of format 2, which may be temporary."""
    db = tables.db
    changes = {version: rest for version, *rest in db.execute("SELECT * FROM changes")}
    batches = defaultdict(list)
    for version, *row in db.execute(f"SELECT version, position, class_id, sample_id FROM samples WHERE {_VALID}"):
        batches[version].append(row)
    for version in sorted(changes.keys() | batches.keys()):
        rows = [(version, at, id_ if id_ is None else key_of(id_), class_id) for at, class_id, id_ in batches[version]]
        tables.take_out(version, "key = :key", [{"key": row[2]} for row in rows])
        db.executemany("INSERT INTO members (version, position, key, class_id) VALUES (?, ?, ?, ?)", rows)
        match changes.get(version):
            case ["merge", source, target]:
                tables.move_class(version, source, target)
            case ["retract", batch, _]:
                tables.take_out(version, "version = :batch", [{"batch": batch}])
            case ["restore", snapshot, _]:
                tables.go_back(version, snapshot)
    db.execute("INSERT INTO versions (version) SELECT version FROM changes")
    tables.keep("summary", Summary(max(changes, default=0), 0, {}, None))


def drop_the_rest(tables: Tables) -> None:
    tables.db.execute(f"DELETE FROM samples WHERE NOT {_VALID}")
    for statement in ("DROP TABLE changes", "DROP INDEX by_class", "DROP INDEX by_sample_id"):
        tables.db.execute(statement)


def identify(tables: Tables, ledger: Ledger) -> None:
    """A sample that came without an id has no key here until it is found in the ledger.

    Its position counts from its batch's first serial. Either side may lack rows, so that is sought where classes agree.
    """
    rows: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
    for page in ledger.pages:
        columns = (each.tolist() for each in (page.versions, page.serials, page.class_ids, page.keys))
        for version, serial, class_id, key in zip(*columns, strict=True):
            rows[version][serial] = class_id, key
    query = """SELECT version, position, class_id, id FROM members
    WHERE key IS NULL AND class_id >= 0 AND version >= ? ORDER BY version, position"""
    nameless = tables.db.execute(query, (min(rows, default=0),)).fetchall()
    for version, group in itertools.groupby(nameless, lambda row: row[0]):
        members, batch = [row[1:] for row in group], rows[version]
        starts = (serial - members[0][0] for serial in batch)
        for first in sorted((each for each in starts if each <= min(batch)), reverse=True):
            if all(batch.get(first + at, (None,))[0] == class_id for at, class_id, _ in members):
                keys = [(batch[first + at][1], id_) for at, _, id_ in members]
                tables.db.executemany("UPDATE members SET key = ? WHERE id = ?", keys)
                break
