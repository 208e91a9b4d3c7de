"""Opens a server's models: finds the default one's identity in the data directory and Redis, which must agree."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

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
from streamalign_server.store import checkpoints
from streamalign_server.store.connection import check_durability, connect
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.embedded import embedded_redis
from streamalign_server.store.identity import Identity
from streamalign_server.store.log import Keyspace
from streamalign_server.store.saves import DiskSaves
from streamalign_server.store.stored import Store

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def open_models(settings: ServerSettings, asked: dict[str, Any]) -> Iterator[Registry]:
    """`asked` holds the learning settings that were given explicitly. An API replica touches no disk."""
    device = pick_device(settings.device)
    with contextlib.ExitStack() as stack:
        folder = None if settings.role == "api" else stack.enter_context(DataDir(settings.data_dir).locked())
        url = settings.redis_url
        if folder and not url:
            url = f"unix://{quote(str(stack.enter_context(embedded_redis(folder.redis)).socket_path))}"
        client = stack.enter_context(connect(url or ""))
        warnings = check_durability(client, (settings.checkpoints_kept + 2) * settings.max_queued_bytes)
        for warning in warnings:
            logger.warning(warning)
        if folder and settings.from_export:
            _import(folder, Export.read(settings.from_export))
        keyspace = Keyspace(client, settings.name)
        identity, engine = _resolve(
            settings, asked, folder, keyspace, lambda bundle, config: Engine(bundle, config, device)
        )

        store = stack.enter_context(contextlib.closing(Store(identity, keyspace, folder, settings)))
        yield Registry(Hosted(settings.name, engine, store, settings), folder, asked, warnings)


def _import(folder: DataDir, export: Export) -> None:
    if folder.identity()[0]:
        raise ConfigError(f"{folder.path} holds a model already; drop --from-export, or pick an empty --data-dir")
    identity = Identity.new(export.bundle, export.config, seeded=True)
    checkpoints.seed(DiskSaves(folder.path), identity, export.state)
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
        _attach(stored, has_log, folder, keyspace, settings.new_log)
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
        folder.keep(identity, bundle, has_log=True)
    return identity, engine


def _attach(identity: Identity, has_log: bool, folder: DataDir, keyspace: Keyspace, new_log: bool) -> None:
    found = keyspace.identity()
    if found is None:
        version = max(DiskSaves(folder.path).versions("checkpoints"), default=0)
        if has_log and not new_log:
            raise LogError(
                f"Redis has no log named {keyspace.name!r} for the model in {folder.path}: it was flushed, or it is "
                f"another Redis. Point --redis-url and --name at the right one, or pass --new-log once to go on from "
                f"the checkpoint at version {version}, without any batch acknowledged after it"
            )
        found = keyspace.create(identity, version)
    if found.model_id != identity.model_id:
        raise LogError(
            f"the log {keyspace.name!r} in Redis belongs to model {found.model_id}, but {folder.path} holds model "
            f"{identity.model_id}; use the matching --data-dir, or another --name or --redis-url"
        )
