"""All that is kept of one model."""

from streamalign_server.settings import ServerSettings
from streamalign_server.store.archive.writing import Archive
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity
from streamalign_server.store.lease import Lease
from streamalign_server.store.log import Keyspace, Log
from streamalign_server.store.saves import DiskSaves, RedisSaves, Saves
from streamalign_server.store.thumbnails import Thumbnails


class Store:
    """An API replica has no `folder`."""

    def __init__(
        self, identity: Identity, keyspace: Keyspace, folder: DataDir | None, settings: ServerSettings
    ) -> None:
        self.identity, self.log = identity, Log(keyspace, identity.model_id, folder.witness if folder else None)
        self.lease = Lease(self.log, folder.place() if folder else "", settings.lease_seconds)
        self.disk = folder.saves if folder else DiskSaves(settings.data_dir)
        places: list[Saves] = [self.disk, RedisSaves(keyspace.client, keyspace.key, self.lease.fenced)]
        self.saves, self.other_saves = places if settings.role == "all" else places[::-1]
        self.thumbnails = Thumbnails(self.log, self.lease, settings.thumbnail_bytes)
        self.archive = None
        if folder:
            self.log.reached(max(self.disk.versions("checkpoints"), default=0))
            self.log.position()
            self.archive = Archive(folder.archive) if settings.archive or folder.archive.exists() else None

    def close(self) -> None:
        if self.archive:
            self.archive.close()
