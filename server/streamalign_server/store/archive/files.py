"""Opens an archive of any format."""

import contextlib
import sqlite3
from pathlib import Path

from streamalign import storage
from streamalign.errors import StorageError
from streamalign_server.store.archive import format_1
from streamalign_server.store.archive.tables import Tables

BUSY_SECONDS = 30


def to_write(path: Path) -> Tables:
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(contextlib.closing(sqlite3.connect(path, BUSY_SECONDS, check_same_thread=False)))
        tables, found = Tables(db), _format(db, path)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;")
        if found < storage.FORMAT:
            with db:
                db.execute("BEGIN")
                tables.create(found, "main")
                if found:
                    format_1.migrate(tables)
                    format_1.drop_the_rest(tables)
                db.execute(f"PRAGMA user_version = {storage.FORMAT}")
        stack.pop_all()
    return tables


def to_read(path: Path) -> Tables:
    """One consistent view, even while a server goes on writing. The file stays as it is."""
    # Without a write-ahead log nobody has it open, and `ro` would make one.
    how = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with contextlib.ExitStack() as stack:
        uri = f"{path.resolve().as_uri()}?{how}"
        db = stack.enter_context(contextlib.closing(sqlite3.connect(uri, BUSY_SECONDS, uri=True)))
        db.execute("BEGIN")
        tables, found = Tables(db), _format(db, path)
        if not found:
            raise StorageError(f"{path} is empty")
        if found == 1:
            tables.create(found, "temp")
            format_1.migrate(tables)
        stack.pop_all()
    return tables


def is_damage(error: Exception) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return isinstance(error, StorageError) and not isinstance(error, storage.NewerFormatError)


def _format(db: sqlite3.Connection, path: Path) -> int:
    storage.check_format(found := int(db.execute("PRAGMA user_version").fetchone()[0]), str(path))
    return found
