"""The journals of versions of `streamalign learn` that sent files without sample ids.

The server knows those files only by the version that brought them. A journal says which version that was, and the
server says whether it still stands. Nothing is added to a journal any more.
"""

import functools
import hashlib
import logging
import os
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamalign_cli.batches import Loaded
from streamalign_client import Client, Item, Model, ReadError, ServerError

logger = logging.getLogger(__name__)

# batches (key, version): the version is null until the server answered, and 0 if it arrived as an unknown version
# files (fingerprint, key, position, path, label, sample_id)
_UNKNOWN = 0


@contextmanager
def open_journal(client: Client, model: Model) -> Iterator["Journal | None"]:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "streamalign")
    path = folder / f"{hashlib.sha256(model.model_id.encode()).hexdigest()[:16]}.sqlite"
    if not path.exists():
        yield None
        return
    with closing(sqlite3.connect(path, timeout=30)) as database:
        try:
            journal = Journal(database, client)
            journal.follow(model)
        except sqlite3.DatabaseError as error:
            raise ReadError(
                f"cannot read the journal {path} ({error}); without it, the files that it lists are learned again"
            ) from error
        yield journal


class Journal:
    def __init__(self, database: sqlite3.Connection, client: Client) -> None:
        self._db, self._client = database, client
        self._stands = functools.lru_cache(maxsize=100_000)(self._ask)
        self._classes = {name: each.label for each in client.classes() for name in (each.label, *each.aliases)}
        self._window, self._in_window = range(0), set[tuple[int | None, str | None]]()

    def follow(self, model: Model) -> None:
        """Strike out what the server has lost, before new versions and classes can take the old ones' names."""
        self._db.create_function("is_class", 1, lambda label: _spelled(label) in self._classes)
        with self._db:
            if model.accepted_version is not None:
                self._strike("version > ?", model.accepted_version)
            self._strike("version <= ? AND NOT is_class(label)", model.version)
        for (key,) in self._db.execute("SELECT key FROM batches WHERE version IS NULL").fetchall():
            self._resend(key)
        if model.name:  # the first release's server neither names its model nor lists samples
            self._read_window(model)

    def has(self, image: Loaded) -> bool:
        query = "SELECT key, version, label FROM files JOIN batches USING (key) WHERE fingerprint = ?"
        return any(self._stands(*row) for row in self._db.execute(query, (_fingerprint(image),)).fetchall())

    def _read_window(self, model: Model) -> None:
        """The server lists its latest samples. That also shows what was taken back before it kept a record of that."""
        offset: int | None = 0
        while offset is not None:
            page = self._client.samples(offset=offset, limit=1000)
            self._in_window |= {(each.version, each.label) for each in page.samples}
            offset = page.next_offset
        oldest = min((version or 0 for version, _ in self._in_window), default=model.version + 1)
        self._window = range(0 if page.total == model.samples else oldest, model.version + 1)

    def _strike(self, condition: str, value: object) -> None:
        """The rows stay, since they tell the size of their batch."""
        rows = f"SELECT files.rowid FROM files JOIN batches USING (key) WHERE fingerprint NOT NULL AND {condition}"
        self._db.execute(f"UPDATE files SET fingerprint = NULL WHERE rowid IN ({rows})", (value,))

    def _ask(self, key: str, version: int, label: str) -> bool:
        if version == _UNKNOWN:
            return True
        try:
            update = self._client.update(version)
        except ServerError as error:
            if error.status not in (404, 410):
                raise
            return error.status == 410  # too old for a report, and so for a retract
        (size,) = self._db.execute("SELECT count(*) FROM files WHERE key = ?", (key,)).fetchone()
        if (update.kind, update.samples) != ("learn", size) or update.undone:
            return False
        if update.status == "failed":
            logger.warning("Version %d failed. If that is not yet done, run: streamalign retry %d", version, version)
            return True
        return version not in self._window or (version, self._classes.get(_spelled(label))) in self._in_window

    def _resend(self, key: str) -> None:
        """A run was cut off before it heard whether this batch arrived. Under its first key, it counts once."""
        rows = self._db.execute("SELECT path, label, sample_id FROM files WHERE key = ? ORDER BY position", (key,))
        batch = [Item(Path(os.fsdecode(path)), label, sample_id) for path, label, sample_id in rows]
        paths, labels = [item.path for item in batch], [item.label for item in batch]
        version: int | None = None
        try:
            sample_ids = [item.sample_id for item in batch if item.sample_id] or None
            version = self._client.wait(
                self._client.learn(paths, labels, sample_ids, idempotency_key=key).version
            ).version
        except ServerError as error:
            if error.code == "idempotency_key_reused":  # it did arrive, and a file has changed since
                version = _UNKNOWN
            elif not error.errors and error.status != 413:
                raise
        except ReadError as error:
            logger.warning("Cannot tell whether an interrupted batch of %d images arrived: %s", len(batch), error)
        with self._db:
            if version is None:
                self._strike("key = ?", key)
            self._db.execute("UPDATE batches SET version = ? WHERE key = ?", (version or _UNKNOWN, key))


def _spelled(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def _fingerprint(image: Loaded) -> bytes:
    item = image.item
    return hashlib.sha256(ascii((item.path.name, item.label, item.sample_id)).encode() + image.content).digest()[:16]
