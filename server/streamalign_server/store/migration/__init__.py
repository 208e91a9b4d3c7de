"""Moves the pictures of formats 1 and 2 into the image store: the archive, thumbnails and held images.

It only adds what is lacking, so it can be cut off and run again. The old places go at the next purge.
"""

import contextlib
import functools
import json
import logging
import math
import sqlite3
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamalign import storage
from streamalign.images import to_png
from streamalign.memory.sources import KeptImage, Source, sources_of
from streamalign.model.state import State
from streamalign_server.store.checkpoints import Checkpoint, readable_snapshot
from streamalign_server.store.identity import Setup
from streamalign_server.store.images.places import Place
from streamalign_server.store.migration.archive import Archive
from streamalign_server.store.record import Recorded
from streamalign_server.store.saves import Saves
from streamalign_server.store.stored import Store

logger = logging.getLogger(__name__)
_FILES_AT_ONCE = 256


def migrated(checkpoint: Checkpoint, store: Store) -> Checkpoint:
    assert store.folder
    client, key, home, first = store.log.client, store.log.key, store.images.home(), store.identity.first
    _migrate_held(store)
    has_pictures = bool(client.exists(key("thumbnails")) or store.folder.archive.exists())
    if not checkpoint.setup:
        _strip_names(store)
    if has_pictures:
        files = Files(store.images.places["folder" if home == "redis" else home])  # it may not fit in Redis's memory
        thumbnail = functools.partial(client.hget, key("thumbnails"))
        try:
            checkpoint = with_images(checkpoint, store.saves, store.folder.archive, thumbnail, files, first)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise OSError(f"{store.folder.archive} cannot be read: {error}") from error
            _set_aside(store.folder.archive, error)
            return migrated(checkpoint, store)
    snapshots = tuple(replace(each, setup=each.setup or first) for each in checkpoint.snapshots)
    has_leftovers = checkpoint.has_leftovers or has_pictures
    return replace(checkpoint, setup=checkpoint.setup or first, snapshots=snapshots, has_leftovers=has_leftovers)


def remove_the_old(store: Store) -> None:
    assert store.folder
    store.log.client.unlink(*map(store.log.key, ("thumbnails", "thumbnail_order")))
    for suffix in ("-wal", "-shm", ""):
        Path(f"{store.folder.archive}{suffix}").unlink(missing_ok=True)


class Files:
    """Writes to a place, many files at a time."""

    def __init__(self, place: Place) -> None:
        self._place, self._waiting, self._seen = place, dict[str, bytes](), set[str]()

    def add(self, image: KeptImage, data: bytes) -> KeptImage:
        if image.digest not in self._seen:
            self._seen.add(image.digest)
            self._waiting[image.digest] = data
        if len(self._waiting) >= _FILES_AT_ONCE:
            self.flush()
        return image

    def flush(self) -> None:
        if self._waiting:
            self._place.write(self._waiting)
        self._waiting = {}


def with_images(
    checkpoint: Checkpoint,
    saves: Saves,
    path: Path,
    thumbnail: Callable[[int], bytes | None],
    files: Files,
    first: Setup,
) -> Checkpoint:
    """Also rewrites its snapshots. The archive at `path` stays as it is."""

    def filled(state: State, is_old: bool) -> State:
        rows = [
            Source(*facts, files.add(KeptImage.of_pixels(png, bool(first.config.region)), png))
            for facts, png in (archive.samples(state, is_old) if archive else ())
        ]
        state = replace(state, sources=state.sources.filled(rows))
        for page in state.ledger.pages:
            pictures = map(thumbnail, page.digests.tolist())
            images = [files.add(KeptImage.of(each, "thumbnail"), each) if each else None for each in pictures]
            state = replace(state, sources=state.sources.filled(sources_of(page, images)))
        files.flush()
        return state

    with contextlib.closing(Archive(path)) if path.exists() else contextlib.nullcontext() as archive:
        for snapshot in checkpoint.snapshots:
            if saved := readable_snapshot(saves, snapshot):
                saves.write("snapshots", snapshot.version, storage.dumps(filled(saved, not snapshot.setup)))
        return replace(checkpoint, state=filled(checkpoint.state, not checkpoint.setup))


def _set_aside(path: Path, error: sqlite3.DatabaseError) -> None:
    aside = f"{path}.{time.time_ns()}.damaged"
    logger.error("%s is damaged (%s), and is set aside as %s; its samples have no images", path, error, aside)
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.replace(aside + suffix)


def _migrate_held(store: Store) -> None:
    """They have no answer, so they can be reviewed and labeled, but are not listed."""
    client, key, setup = store.log.client, store.log.key, store.identity.first.fingerprint.encode()
    for member, moment in client.zrange(key("held"), 0, -1, withscores=True):
        id_ = member.decode()
        if pixels := (fields := client.hgetall(key(f"held:{id_}"))).get(b"pixels"):
            side = math.isqrt(len(pixels) // 3)
            png = to_png(np.frombuffer(pixels, np.uint8).reshape(side, side, 3))
            image, name = KeptImage.of_pixels(png, bool(store.identity.config.region)), fields.get(b"name", b"")
            features = setup + fields[b"features"] if b"features" in fields else b""
            row = Recorded(id_, moment, name.decode(), 0, image, {}, "asked", features)
            store.record.add([row], {image.digest: png}, evicts=False)
            # Format 1 dropped the features of an image that had a label, and noted no version.
            if labeled := int(fields.get(b"labeled", 0 if features else -1)):
                store.record.update("labeled", {id_: labeled})
        client.pipeline().delete(key(f"held:{id_}")).zrem(key("held"), id_).execute()


def _strip_names(store: Store) -> None:
    """Format 2 put images' names in its reports, where an erase would not reach them."""
    for version, text in store.log.client.hgetall(store.log.key("reports")).items():
        if (record := json.loads(text)).get("details", {}).pop("names", None):
            store.log.client.hset(store.log.key("reports"), version, json.dumps(record))
