"""Opens a server's models: finds the default one's identity in the data directory and Redis, which must agree."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import redis

from streamalign.config import LearningConfig
from streamalign.encoder.hardware import pick_device
from streamalign.errors import ConfigError
from streamalign.export import Export
from streamalign.model.engine import Engine
from streamalign_server.errors import LogError
from streamalign_server.models.engines import Engines
from streamalign_server.models.hosted import Hosted
from streamalign_server.models.registry import Registry
from streamalign_server.problems import full_disk
from streamalign_server.settings import ServerSettings
from streamalign_server.store import checkpoints, recovery, requirements
from streamalign_server.store.bundles import PATIENCE, Bundles
from streamalign_server.store.connection import connect
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.embedded import embedded_redis
from streamalign_server.store.identity import Identity, Setup
from streamalign_server.store.keyspace import Keyspace
from streamalign_server.store.stored import Store

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_models(settings: ServerSettings, asked: dict[str, Any]) -> Iterator[Registry]:
    """`asked` holds the learning settings that were given explicitly. An API replica touches no disk."""
    with contextlib.ExitStack() as stack:
        try:
            registry = _open(settings, asked, stack)
        except (redis.RedisError, OSError) as error:
            if full := full_disk(error, settings):
                raise ConfigError(f"{full}, and start again") from error
            if isinstance(error, OSError):
                raise
            raise ConfigError(f"cannot use Redis: {error}") from error
        yield registry


def _open(settings: ServerSettings, asked: dict[str, Any], stack: contextlib.ExitStack) -> Registry:
    device = pick_device(settings.device)
    folder = None if settings.role == "api" else stack.enter_context(DataDir(settings.data_dir).locked())
    url = settings.redis_url
    if folder and not url:
        folder.identity()  # a newer release's Redis files are left alone
        url = f"unix://{quote(str(stack.enter_context(embedded_redis(folder.redis, settings.new_log)).socket_path))}"
    replicas = min(len(settings.redis_sentinels), 1) if settings.redis_replicas is None else settings.redis_replicas
    client = stack.enter_context(connect(url or "", settings.redis_sentinels, replicas))
    keyspace, holds_images = Keyspace(client, settings.name), settings.role != "all" and not settings.image_store
    log_bytes = (settings.checkpoints_kept + 2) * settings.max_queued_bytes if holds_images else 0
    for warning in (warnings := requirements.check(client, keyspace.server, log_bytes)):
        logger.warning(warning)
    if settings.redis_url:
        client.require_durability()
    engines = Engines(Bundles(settings, keyspace, folder), device)
    if folder and settings.from_export:
        if not folder.identity()[0] and keyspace.identity():  # before the folder is filled, so that the advice works
            raise LogError(f"Redis has a model named {keyspace.name!r} already; start the export under another --name")
        _import(folder, Export.read(settings.from_export), engines.bundles, settings, asked.get("keep", "asked"))
    identity, engine = _resolve(settings, asked, folder, keyspace, engines)
    engines.bundles.default = identity.bundle_id
    default = Hosted(settings.name, Store(identity, keyspace, folder, settings), engines, engine)
    return Registry(default, engines, folder, asked, warnings)


def _import(folder: DataDir, export: Export, bundles: Bundles, settings: ServerSettings, keep: str) -> None:
    """What the export's server kept of its predictions is no reason for this one to keep any."""
    if folder.identity()[0]:
        raise ConfigError(f"{folder.path} holds a model already; drop --from-export, or pick an empty --data-dir")
    setup = Setup.of(export.bundle.manifest.id, export.config.changed({"keep": keep}))
    identity = Identity.new(setup, seeded=True).told(settings, is_new=True)
    live = {name: value for name, value in export.state.settings.items() if name != "keep"}
    checkpoints.seed(folder.saves, identity, replace(export.state, settings=live))
    bundles.keep(export.bundle)
    folder.keep(identity, has_log=False)


def _resolve(
    settings: ServerSettings, asked: dict[str, Any], folder: DataDir | None, keyspace: Keyspace, engines: Engines
) -> tuple[Identity, Engine]:
    bundles, (stored, has_log) = engines.bundles, folder.identity() if folder else (None, False)
    bundle_id = bundles.id_of(asked["bundle"]) if asked.get("bundle") else bundles.asked
    if bundles.asked not in (None, bundle_id):
        raise ConfigError(f"--bundle {settings.bundle} is not the bundle {asked['bundle']!r} of [learning]; give one")
    if folder and stored:
        found = keyspace.identity()  # another learner may have relearned it meanwhile
        if found and found.model_id == stored.model_id:
            stored = stored.model_copy(update={"latest": found.latest})
        stored.check(bundle_id, asked, str(folder.path))
        engine = engines.make(stored.setup, PATIENCE)
        recovery.attach(stored, folder, keyspace, settings, has_log)
        folder.keep(stored := stored.told(settings), has_log=True)  # in this release's format, before anything else is
        return stored, engine

    fresh = Identity.new(Setup.of(bundle_id or bundles.default, LearningConfig(**asked))).told(settings, is_new=True)
    identity = keyspace.identity() or fresh
    identity.check(bundle_id, asked, f"Redis under the name {keyspace.name!r}")
    if settings.role == "all" and keyspace.needs_another_disk():
        raise LogError(
            f"the log {keyspace.name!r} in Redis belongs to model {identity.model_id}, whose learner is running "
            "or has its checkpoints elsewhere; use that --data-dir, another --name, or --role api and --role learner"
        )
    engine = engines.make(identity.setup, PATIENCE)  # before the model is stored, since it may refuse the settings
    if keyspace.create(identity) != identity:  # another process was first
        return _resolve(settings, asked, folder, keyspace, engines)
    if folder:
        folder.keep(identity.told(settings), has_log=True)
    return identity, engine
