"""Makes the members follow a model's state, whatever kind of change led to it."""

from collections.abc import Sequence

from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.model.state import State
from streamalign_server.store.archive import format_1
from streamalign_server.store.archive.tables import Summary, Tables

Rows = dict[tuple[int, int], tuple[int, str, float]]  # by version and key: class id, name and time
_ONE = "version = :batch AND key = :key"


def step(tables: Tables, old: State, new: State) -> None:
    """From the state that the tables have to the next one. It costs what the change has touched."""
    if _restores(new, old.version):
        catch_up(tables, new)
        return
    before, after = _rows(old.ledger.pages, new.ledger.pages), _rows(new.ledger.pages, old.ledger.pages)
    gone = before.keys() - after.keys()
    if fresh := {key for version, key in after if version == new.version}:
        gone = {place for place in gone if place[1] in fresh}  # the others have only left the retract window
    _settle(tables, new.version, {place: row[0] for place, row in before.items()}, after, gone)
    _close(tables, old.classes, new)


def catch_up(tables: Tables, state: State) -> None:
    """From any earlier version. Past the retract window, it sees only what happened to whole classes."""
    for snapshot in _restores(state, tables.summary().version):
        tables.go_back(state.version, snapshot)
    _close(tables, tables.classes(), state)
    format_1.identify(tables, state.ledger)
    after = _rows(state.ledger.pages, ())
    query = "SELECT version, key, class_id FROM members WHERE key NOT NULL AND version >= ?"
    oldest = min((version for version, _ in after), default=state.version + 1)
    before = {(version, key): class_id for version, key, class_id in tables.db.execute(query, (oldest,))}
    _settle(tables, state.version, before, after, before.keys() - after.keys())


def _restores(state: State, since: int) -> list[int]:
    return [span.first - 1 for span in state.undone if span.by > since and span.how == "restored"]


def _rows(pages: Sequence[Page], but: Sequence[Page]) -> Rows:
    same, rows = set(map(id, but)), Rows()
    for page in (each for each in pages if id(each) not in same):
        places = zip(page.versions.tolist(), page.keys.tolist(), strict=True)
        facts = zip(page.class_ids.tolist(), page.names, page.times.tolist(), strict=True)
        rows.update(zip(places, facts, strict=True))
    return rows


def _settle(
    tables: Tables, version: int, before: dict[tuple[int, int], int], after: Rows, gone: set[tuple[int, int]]
) -> None:
    tables.take_out(version, _ONE, [{"batch": batch, "key": key} for batch, key in gone])
    for (batch, key), (class_id, name, time) in after.items():
        if (batch, key) not in before:
            tables.add(batch, key, class_id, name, time)
        elif before[batch, key] != class_id:
            tables.move(version, ":class_id", _ONE, [{"batch": batch, "key": key, "class_id": class_id}])


def _close(tables: Tables, old: Classes, state: State) -> None:
    """The members of a class that has ended go where its label leads now."""
    if (new := state.classes) is not old:
        living = set(new.ids.values())
        for id_, label in enumerate(old.labels):
            if label is not None and id_ not in living:
                tables.move_class(state.version, id_, new.aliases.get(label))
        tables.keep("classes", new)
    tables.keep("summary", Summary(state.version, state.serial, state.settings, state.ledger.total.seen))
