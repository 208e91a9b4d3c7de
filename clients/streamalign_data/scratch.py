"""Lists that grow with a data set are kept on disk."""

import sqlite3
import weakref


def database(owner: object, schema: str) -> sqlite3.Connection:
    """A temporary database that holds about 2 MB in memory, and goes when `owner` does."""
    connection = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, connection.close)
    connection.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return connection
