"""Opens a server's models: finds the default one's identity in the data directory and Redis, which must agree."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import redis

from streamalign.bundle import Bundle, read_manifest
from streamalign.config import LearningConfig
from streamalign.encoder.hardware import pick_device
from streamalign.errors import ConfigError
from streamalign.export import Export
from streamalign.model.engine import Engine
from streamalign_server.errors import LogError
from streamalign_server.hosted import Hosted
from streamalign_server.registry import Registry
from streamalign_server.settings import ServerSettings
from streamalign_server.store import checkpoints, recovery, requirements
from streamalign_server.store.connection import connect
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.embedded import embedded_redis
from streamalign_server.store.identity import Identity
from streamalign_server.store.log import Keyspace
from streamalign_server.store.stored import Store

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_models(settings: ServerSettings, asked: dict[str, Any]) -> Iterator[Registry]:
    """`asked` holds the learning settings that were given explicitly. An API replica touches no disk."""
    with contextlib.ExitStack() as stack:
        try:
            registry = _open(settings, asked, stack)
        except redis.RedisError as error:
            raise ConfigError(f"cannot use Redis: {error}") from error
        yield registry


def _open(settings: ServerSettings, asked: dict[str, Any], stack: contextlib.ExitStack) -> Registry:
    device = pick_device(settings.device)
    folder = None if settings.role == "api" else stack.enter_context(DataDir(settings.data_dir).locked())
    url = settings.redis_url
    if folder and not url:
        folder.identity()  # a newer release's Redis files are left alone
        url = f"unix://{quote(str(stack.enter_context(embedded_redis(folder.redis, settings.new_log)).socket_path))}"
    client = stack.enter_context(connect(url or "", settings.redis_sentinels, settings.redis_replicas))
    keyspace, log_bytes = Keyspace(client, settings.name), (settings.checkpoints_kept + 2) * settings.max_queued_bytes
    for warning in (warnings := requirements.check(client, keyspace.server, log_bytes)):
        logger.warning(warning)
    if folder and settings.from_export:
        _import(folder, Export.read(settings.from_export))
    identity, engine = _resolve(settings, asked, folder, keyspace, functools.partial(Engine, on=device))
    store = stack.enter_context(contextlib.closing(Store(identity, keyspace, folder, settings)))
    registry = Registry(Hosted(settings.name, engine, store, settings), folder, asked, warnings)
    return stack.enter_context(contextlib.closing(registry))


def _import(folder: DataDir, export: Export) -> None:
    if folder.identity()[0]:
        raise ConfigError(f"{folder.path} holds a model already; drop --from-export, or pick an empty --data-dir")
    identity = Identity.new(export.bundle, export.config, seeded=True)
    checkpoints.seed(folder.saves, identity, export.state)
    folder.keep(identity, export.bundle, has_log=False)


def _resolve(
    settings: ServerSettings,
    asked: dict[str, Any],
    folder: DataDir | None,
    keyspace: Keyspace,
    build: Callable[[Bundle, LearningConfig], Engine],
) -> tuple[Identity, Engine]:
    stored, has_log = folder.identity() if folder else (None, False)
    if folder and stored:
        stored.check(
            read_manifest(settings.bundle).id if settings.bundle else stored.bundle_id, asked, str(folder.path)
        )
        engine = build(folder.bundle(), stored.config)
        recovery.attach(stored, folder, keyspace, settings, has_log)
        stored = stored.told(settings.thumbnails)
        folder.keep(stored, engine.bundle, has_log=True)  # in this release's format, before anything else is
        return stored, engine

    bundle = Bundle.load(settings.bundle) if settings.bundle else Bundle.default()
    identity = keyspace.identity() or Identity.new(bundle, LearningConfig(**asked))
    identity.check(bundle.manifest.id, asked, f"Redis under the name {keyspace.name!r}")
    if settings.role == "all" and keyspace.needs_another_disk():
        raise LogError(
            f"the log {keyspace.name!r} in Redis belongs to model {identity.model_id}, whose learner is running "
            "or has its checkpoints elsewhere; use that --data-dir, another --name, or --role api and --role learner"
        )
    engine = build(bundle, identity.config)  # before anything is stored, since it may refuse the settings
    if keyspace.create(identity) != identity:  # another process was first
        return _resolve(settings, asked, folder, keyspace, build)
    if folder:
        folder.keep(identity.told(settings.thumbnails), bundle, has_log=True)
    return identity, engine
