"""Matches a model on disk with its log, and with --new-log goes on from what is left of the two."""

import logging

from streamalign_server.errors import LogError
from streamalign_server.settings import ServerSettings
from streamalign_server.store import checkpoints
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity
from streamalign_server.store.keyspace import Keyspace
from streamalign_server.store.log import Log
from streamalign_server.store.saves import RedisSaves, Saves, unfenced

logger = logging.getLogger(__name__)


def attach(identity: Identity, folder: DataDir, keyspace: Keyspace, settings: ServerSettings, has_log: bool) -> None:
    """`has_log` says whether it ever had one."""
    if (found := keyspace.identity()) and found.model_id != identity.model_id:
        way_back = (
            f"{_way_back(folder, settings)}. If its log is lost, pass --new-log once and a new --name from then on"
        )
        raise LogError(
            f"the log {keyspace.name!r} in Redis belongs to model {found.model_id}, but {folder.path} holds model "
            f"{identity.model_id}; {way_back if has_log else 'give that one another --name'}"
        )
    if not found and not has_log:
        keyspace.create(identity)
    elif settings.new_log:
        _go_on(identity, folder, keyspace, settings, found is not None)
    elif not found:
        raise LogError(
            f"Redis has no log named {keyspace.name!r} for the model in {folder.path}; {_way_back(folder, settings)}. "
            "If that Redis was flushed, pass --new-log once to go on from the checkpoint at version "
            f"{max(folder.saves.versions('checkpoints'), default=0)}, without any batch acknowledged after it"
        )


def _way_back(folder: DataDir, settings: ServerSettings) -> str:
    """To a log that is not lost, which --new-log would leave behind."""
    embedded = ", or none if it had its own Redis" if settings.redis_url and folder.redis.exists() else ""
    return f"give the --name and --redis-url that it ran with{embedded}"


def _go_on(identity: Identity, folder: DataDir, keyspace: Keyspace, settings: ServerSettings, found: bool) -> None:
    places: list[Saves] = [folder.saves, RedisSaves(keyspace.client, keyspace.key, unfenced(keyspace.client))]
    newest = _newest(places, identity)
    version, log = newest or 0, Log(keyspace, identity.model_id)
    if found:
        position = log.position()
        if position.head >= version and log.is_whole(_newest(places, identity, position.done) or 0, position.head):
            if (reached := folder.accepted.read()) > position.head:
                logger.warning("Versions %d to %d of %s are lost", position.head + 1, reached, folder.path)
            folder.accepted.write(position.head)
            return
        if settings.redis_url and position.head >= version:
            raise LogError(
                f"the log {keyspace.name!r} has a gap after version {version}, and another data directory may have "
                f"those versions. Use that one, or give --new-log a new --name to go on from {folder.path}"
            )
    if newest is None and (identity.seeded or any(folder.path.glob("checkpoints/*.damaged"))):
        raise LogError(
            f"{folder.path} has no readable checkpoint to go on from; restore a backup, or start a new model in "
            "another --data-dir"
        )
    logger.warning("A new log for %s goes on from version %d; later ones are lost", folder.path, version)
    for saves in places:
        for stale in [each for each in saves.versions("snapshots") if each > version]:
            saves.set_aside("snapshots", stale)
    folder.accepted.write(version)
    keyspace.client.delete(keyspace.key("meta"))
    keyspace.create(identity, version, keep_saves=True)


def _newest(places: list[Saves], identity: Identity, most: float = float("inf")) -> int | None:
    found = (next(checkpoints.readable(saves, identity, most), None) for saves in places)
    return max((each.version for each in found if each), default=None)
