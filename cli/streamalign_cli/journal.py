"""The journal of `streamalign learn`: each batch is written down before it is sent, and again once it is accepted.

A rerun sends an unconfirmed batch under its first idempotency key, and leaves out the files of the others.
"""

import hashlib
import os
import sqlite3
import uuid
from collections.abc import Sequence
from pathlib import Path

from streamalign_client import Item

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
CREATE TABLE IF NOT EXISTS batches (key TEXT PRIMARY KEY, version INTEGER);
CREATE TABLE IF NOT EXISTS files (
    fingerprint BLOB, key TEXT, position INTEGER, path BLOB, label TEXT, sample_id TEXT, PRIMARY KEY (key, position));
CREATE INDEX IF NOT EXISTS by_fingerprint ON files (fingerprint);
"""


class Journal:
    """One file for each model, whatever folders it is taught from."""

    def __init__(self, model_id: str) -> None:
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "streamalign")
        folder.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(folder / f"{hashlib.sha256(model_id.encode()).hexdigest()[:16]}.sqlite", timeout=30)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def has(self, item: Item) -> bool:
        return bool(self._db.execute("SELECT 1 FROM files WHERE fingerprint = ?", (_fingerprint(item),)).fetchone())

    def plan(self, batch: Sequence[Item]) -> str:
        key = uuid.uuid4().hex
        rows = [
            (_fingerprint(item), key, at, bytes(item.path.absolute()), item.label, item.sample_id)
            for at, item in enumerate(batch)
        ]
        with self._db:
            self._db.execute("INSERT INTO batches VALUES (?, NULL)", (key,))
            self._db.executemany("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", rows)
        return key

    def confirm(self, key: str, version: int) -> None:
        with self._db:
            self._db.execute("UPDATE batches SET version = ? WHERE key = ?", (version, key))

    def forget(self, key: str) -> None:
        """The server refused the batch, so none of it was learned."""
        with self._db:
            self._db.execute("DELETE FROM batches WHERE key = ?", (key,))
            self._db.execute("DELETE FROM files WHERE key = ?", (key,))

    def unconfirmed(self) -> dict[str, list[Item]]:
        batches: dict[str, list[Item]] = {}
        query = """SELECT key, path, label, sample_id FROM files JOIN batches USING (key)
                   WHERE version IS NULL ORDER BY key, position"""
        for key, path, label, sample_id in self._db.execute(query):
            batches.setdefault(key, []).append(Item(Path(os.fsdecode(path)), label, sample_id))
        return batches


def _fingerprint(item: Item) -> bytes:
    """By name and content, so that a folder may be moved, and a camera may use a file name again."""
    digest = hashlib.sha256(ascii((item.path.name, item.label, item.sample_id)).encode())
    digest.update(item.path.read_bytes())
    return digest.digest()[:16]
