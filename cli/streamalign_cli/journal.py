"""The first release of `learn` sent files without sample ids, and listed them in a journal.

The server cannot tell which files those were. So the journal is checked against it once, and replaced by the
fingerprints of the files that are learned.
"""

import hashlib
import logging
import os
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from streamalign_cli.options import state_folder
from streamalign_client import Client, Model, ReadError, ServerError
from streamalign_data import Loaded

logger = logging.getLogger(__name__)
_BYTES = 16  # of a fingerprint


class LearnedWithoutIds:
    def __init__(self, client: Client, model: Model) -> None:
        path = state_folder() / f"{hashlib.sha256(model.model_id.encode()).hexdigest()[:16]}.learned"
        journal = path.with_suffix(".sqlite")
        if journal.exists():
            _migrate(journal, path, client, model)
        content = path.read_bytes() if path.exists() else b""
        self._labels = _labels(client) if content else set()
        self._fingerprints = {content[start : start + _BYTES] for start in range(0, len(content), _BYTES)}

    def __contains__(self, image: Loaded) -> bool:
        if _spelled(image.item.label) not in self._labels or image.item.sample_id:
            return False
        facts = ascii((image.item.path.name, image.item.label, None)).encode()
        return hashlib.sha256(facts + image.content).digest()[:_BYTES] in self._fingerprints


def _migrate(journal: Path, path: Path, client: Client, model: Model) -> None:
    try:
        with closing(sqlite3.connect(journal, timeout=30)) as database:
            path.write_bytes(b"".join(_learned(database, client, model)))
    except sqlite3.DatabaseError as error:
        raise ReadError(
            f"cannot read the journal {journal} ({error}); without it, the files that it lists are learned again"
        ) from error
    journal.replace(journal.with_suffix(".migrated"))


def _learned(journal: sqlite3.Connection, client: Client, model: Model) -> Iterator[bytes]:
    """A batch's version is null if its run was cut off, and 0 if it arrived as an unknown version."""
    classes = _labels(client)
    for key, version in journal.execute("SELECT key, version FROM batches").fetchall():
        query = "SELECT fingerprint, path, label, sample_id FROM files WHERE key = ? ORDER BY position"
        if not (files := journal.execute(query, (key,)).fetchall()):
            continue
        fingerprints, paths, labels, sample_ids = zip(*files, strict=True)
        if version is None:
            if _resend(client, key, paths, labels, sample_ids):
                yield from filter(None, fingerprints)
        elif version == 0 or _stands(client, version, len(files)):
            for fingerprint, label in zip(fingerprints, labels, strict=True):
                if fingerprint and (version > model.version or _spelled(label) in classes):
                    yield fingerprint


def _stands(client: Client, version: int, size: int) -> bool:
    """A retract is a correction, and holds. What a restore or a lost log took is sent again."""
    try:
        update = client.update(version)
    except ServerError as error:
        if error.status not in (404, 410):
            raise
        return error.status == 410  # too old for a report
    is_lost = update.status == "failed" or update.undone not in (None, "retracted")
    return (update.kind, update.samples) == ("learn", size) and not is_lost


def _resend(client: Client, key: str, paths: tuple[bytes, ...], labels: tuple[str, ...], ids: tuple[str, ...]) -> bool:
    """Under its first key, a batch counts once."""
    try:
        client.learn([*map(os.fsdecode, paths)], labels, ids if all(ids) else None, idempotency_key=key, wait=True)
    except ServerError as error:
        if not error.errors and error.status not in (409, 413, 422):
            raise
        return error.code == "idempotency_key_reused"  # it did arrive, and a file has changed since
    except ReadError as error:
        logger.warning("Cannot tell whether an interrupted batch of %d images arrived: %s", len(paths), error)
        return False
    return True


def _labels(client: Client) -> set[str]:
    return {name for each in client.classes() for name in (each.label, *each.aliases)}


def _spelled(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())
