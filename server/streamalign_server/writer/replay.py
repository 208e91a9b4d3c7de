"""Finds a model's last reported version without a lease or a write, so that a full disk still lets it predict."""

from collections.abc import Callable

from streamalign.model.engine import Engine
from streamalign_server.errors import LogError
from streamalign_server.store import checkpoints
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.consumer import Consumer, Delivery
from streamalign_server.store.identity import Setup
from streamalign_server.store.published import Published
from streamalign_server.store.saves import DiskSaves, Kind
from streamalign_server.store.stored import Store
from streamalign_server.writer.apply import Applier
from streamalign_server.writer.attempts import Attempts
from streamalign_server.writer.reading import ImageReader
from streamalign_server.writer.writer import adopted


class _SavedAlready(DiskSaves):
    def write(self, kind: Kind, version: int, data: bytes) -> None:
        """An entry's first run has written its snapshot."""


def replayed(store: Store, engines: Callable[[Setup | None], Engine]) -> Published:
    """For a single server, whose checkpoints are on its disk."""
    assert store.folder
    log, saves, done = store.log, _SavedAlready(store.folder.path), int(store.log.note("done") or 0)
    found = checkpoints.load_newest(saves, store.identity, log, done)
    current = adopted(found or Checkpoint(store.identity.model_id, engines(None).start()), engines)
    reader, consumer = ImageReader(store.images, store.settings), Consumer(log, store.lease, store.settings)
    keep = "files" if store.identity.keep == "files" else "nothing"  # thumbnails change no answer
    attempts = Attempts(store, consumer, Applier(engines, saves, reader), reader, lambda *_: None, keep)
    for version in range(current.version + 1, done + 1):
        if not (entry := log.entry(version)):
            raise LogError(f"the log has a gap at version {version}")
        record = log.report(version) or {"version": version}
        delivery = Delivery(**vars(entry), version=version, record=record, is_replay=True, is_last=version == done)
        current = attempts.apply(current, delivery, None)[0]
    return Published.of(current, engines(current.setup))
