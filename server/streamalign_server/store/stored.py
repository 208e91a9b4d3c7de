"""All that is kept of one model."""

import math
from pathlib import Path

from streamalign_server import disk
from streamalign_server.settings import ServerSettings
from streamalign_server.store import checkpoints
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity, Setup
from streamalign_server.store.images import Images
from streamalign_server.store.keyspace import Keyspace, stamped
from streamalign_server.store.lease import Lease
from streamalign_server.store.log import Log
from streamalign_server.store.record import PredictionRecord
from streamalign_server.store.saves import DiskSaves, RedisSaves, Saves

_BUDGET_IN_REDIS, _BUDGET_ELSEWHERE = 1 << 30, 10 << 30


class Store:
    """An API replica has no `folder`."""

    def __init__(
        self, identity: Identity, keyspace: Keyspace, folder: DataDir | None, settings: ServerSettings
    ) -> None:
        self.identity, self.folder, self.settings = identity, folder, settings
        self.log = Log(keyspace, identity.model_id, folder.accepted if folder else None)
        self.lease = Lease(self.log, folder.place() if folder else "", settings.lease_seconds)
        self.disk = folder.saves if folder else DiskSaves(settings.data_dir)
        places: list[Saves] = [self.disk, RedisSaves(keyspace.client, keyspace.key, self.lease.fenced)]
        self.saves, self.other_saves = places if settings.role == "all" else places[::-1]
        self.images = Images(self.log, folder.images if folder else None, settings)
        self.record = PredictionRecord(self.log, self.images, settings)
        if folder:
            self.log.reached(max(self.disk.versions("checkpoints"), default=0))
            self.log.position()

    def lead(self) -> str:
        """For a writer as it starts. Returns what it is to keep of images: what any learner was last told."""
        position = self.log.position()
        self.lease.note(**stamped(self.identity))  # shuts older releases out before anything else is written
        self.images.lead(self.lease)
        earlier = {"on": "thumbnails", "off": "nothing"}.get(position.notes.get("thumbnails", ""))  # format 2's note
        keep = position.notes.get("keep") or (self.identity.keep != "files" and earlier) or self.identity.keep
        is_new = not position.head and "keep" not in position.notes and not earlier
        self._keep(self.identity.model_copy(update={"keep": keep}).told(self.settings, is_new))
        self.lease.note(keep=self.identity.keep, thumbnails="")
        return self.identity.keep

    def follow(self, setup: Setup | None) -> None:
        """Note the setup that the model has now, so that the next start loads the right engine first."""
        if setup and setup != self.identity.setup:
            self._keep(self.identity.model_copy(update={"latest": setup}))

    def _keep(self, identity: Identity) -> None:
        if self.folder:
            self.folder.keep(identity, has_log=True)
        self.lease.note(**stamped(identity))
        self.identity = identity

    def bundles_in_use(self) -> set[str]:
        """Of its checkpoints, their snapshots and its log: all that a replay or a restore may ask for."""
        setups: list[Setup | None] = [self.identity.first, self.identity.setup, *self.log.relearnings()]
        for saves in (self.saves, self.other_saves):
            for each in checkpoints.readable(saves, self.identity, math.inf):
                setups += [part.setup for part in (each, each.relearning, *each.snapshots) if part]
        return {each.bundle_id for each in setups if each}

    def require_room(self, size: int = 0) -> None:
        """For so many bytes of new images."""
        shared, home = self.settings.image_store, self.images.home()
        if home == "folder":
            disk.require_room(self.settings.data_dir, size, for_images=True)
        elif home == "shared" and shared and "://" not in shared:
            disk.require_room(Path(shared), size, for_images=True)

    def budget(self, place: str) -> int:
        """The bytes of learned images that a place may keep."""
        if place == "redis":
            return self.log.room(self.settings.archive_bytes or _BUDGET_IN_REDIS)
        return self.settings.archive_bytes or _BUDGET_ELSEWHERE
