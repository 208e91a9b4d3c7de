"""Relearns a model with no server, into a new data directory. The old directory stays as it is, and may be serving."""

import contextlib
import functools
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamalign.bundle import check_free
from streamalign.encoder.hardware import pick_device
from streamalign.errors import ConfigError, RefusedError
from streamalign.model.engine import Engine
from streamalign.model.state import State
from streamalign_server.models.engines import Engines
from streamalign_server.settings import ServerSettings
from streamalign_server.store import checkpoints, entries, migration
from streamalign_server.store.bundles import Bundles
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.connection import connect
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.embedded import embedded_redis
from streamalign_server.store.identity import Identity, Setup
from streamalign_server.store.images import Images
from streamalign_server.store.images.places import Folder
from streamalign_server.store.keyspace import Keyspace
from streamalign_server.store.log import Log
from streamalign_server.store.saves import RedisSaves, Saves, catch_up, unfenced
from streamalign_server.writer import keeping, preconditions
from streamalign_server.writer.apply import Applier
from streamalign_server.writer.reading import ImageReader
from streamalign_server.writer.writer import adopted

logger = logging.getLogger(__name__)
_STEP = 32  # samples


def rebuild(
    source: ServerSettings,
    target: Path,
    asked: dict[str, Any],
    *,
    allow_gaps: bool,
    on_progress: Callable[[int, int], None],
    model: str | None = None,
) -> State:
    """`source` has the old directory, its Redis, and any new bundle. `target` appears whole or not at all."""
    root = DataDir(source.data_dir)
    old, identity = _find(root, model)
    check_free(target)
    reached = max(old.accepted.read(), *old.saves.versions("checkpoints"), 0)  # first, since it may be serving
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".rebuild-", dir=target.resolve().parent) as name,
        contextlib.ExitStack() as stack,
    ):
        work, new = DataDir(Path(name)), DataDir(Path(name, "new"))
        new.path.mkdir(0o700)
        server = Keyspace(stack.enter_context(_redis(source, root, work, stack)), source.name)
        keyspace = Keyspace(server.client, _name(server, root), identity.model_id if identity.name else None)
        log, bundles = Log(keyspace, identity.model_id), Bundles(source, server, root, keeps=False)
        make = functools.cache(Engines(bundles, pick_device(source.device)).make)

        def engines(setup: Setup | None) -> Engine:
            return make(setup or identity.first)

        images = Images(log, old.images, source)
        images.places["made"] = made = Folder(work.images)
        reader = ImageReader(images, source)
        applier = Applier(engines, work.saves, reader)

        current = _newest(identity, old, work, keyspace) or Checkpoint(identity.model_id, engines(None).start())
        current = adopted(current, engines)
        if old.archive.exists():
            current = migration.with_images(
                current, work.saves, old.archive, lambda _: None, migration.Files(made), identity.first
            )
        current = _caught_up(current, log, applier, reader, made)
        if (behind := reached - current.version) > 0:
            message = f"the last {behind} versions of {old.path} are in no checkpoint, and their log was not found"
            if not allow_gaps:
                raise ConfigError(f"{message}; give its --redis-url, or go on without them with --allow-gaps")
            logger.warning(message.capitalize())
        logger.info("The old model is at version %d", current.version)

        bundle_id = bundles.id_of(asked["bundle"]) if asked.get("bundle") else bundles.asked
        asked = current.state.settings | ({"bundle": None} if bundle_id else {}) | asked
        setup = (current.setup or identity.first).changed(asked, bundle_id)
        start = entries.Relearn(setup, allow_gaps, current.state.settings)
        try:
            state = _relearned(replace(current, relearning=None), start, applier, on_progress)
        except RefusedError as error:
            raise ConfigError(f"{old.path} cannot be rebuilt: {error}") from error
        files = migration.Files(Folder(new.images))
        for page in state.sources.pages:
            for each in page.sources():
                files.add(each.image, images.read(each.image.digest))
        files.flush()
        checkpoints.seed(new.saves, new_identity := Identity.new(setup, seeded=True), state)
        engines(setup).bundle.save(new.new_bundle(setup.bundle_id))
        new.keep(new_identity, has_log=False)
        new.path.replace(target)
    return state


def _find(root: DataDir, name: str | None) -> tuple[DataDir, Identity]:
    named = {str(each.name): each for each in root.named()}
    if name is not None and name not in named:
        raise ConfigError(f"{root.path} has no model named {name!r}; it has {[*named]} beside its default one")
    if name is None and named:
        logger.warning("Only the default model is rebuilt; --model picks one of %s", [*named])
    folder = root if name is None else root.of(named[name])
    if not (identity := folder.identity()[0]):
        raise ConfigError(f"{folder.path} is no data directory: it has no model.json")
    return folder, identity


def _redis(source: ServerSettings, root: DataDir, work: DataDir, stack: contextlib.ExitStack) -> Any:
    """The embedded one runs on a copy of its files."""
    if source.redis_url:
        return connect(source.redis_url, source.redis_sentinels)
    if root.redis.exists():
        shutil.copytree(root.redis, work.redis, ignore=shutil.ignore_patterns("*.sock", "lock"))
    return connect(f"unix://{quote(str(stack.enter_context(embedded_redis(work.redis, new_log=True)).socket_path))}")


def _name(server: Keyspace, root: DataDir) -> str:
    """The server's name is not stored, so its log is sought by the model's id."""
    own = root.identity()[0]
    for key in map(bytes.decode, server.client.scan_iter("streamalign:*:meta", count=1000)):
        if key.count(":") == 2 and own and server.client.hget(key, "model_id").startswith(own.model_id.encode()):
            return str(key.split(":")[1])
    return f"{server.name}.absent"


def _newest(identity: Identity, old: DataDir, work: DataDir, keyspace: Keyspace) -> Checkpoint | None:
    """From a copy, since a replay writes snapshots and sets damaged files aside."""
    places: list[Saves] = [old.saves, RedisSaves(keyspace.client, keyspace.key, unfenced(keyspace.client))]
    for saves in places:
        catch_up(work.saves, saves)
    return next(checkpoints.readable(work.saves, identity, float("inf")), None)


def _caught_up(current: Checkpoint, log: Log, applier: Applier, reader: ImageReader, made: Folder) -> Checkpoint:
    """With the entries that follow it, applied or still queued."""
    while stored := log.entry(version := current.version + 1):
        engine, record = applier.engines(current.setup), log.report(version) or {}
        new = replace(current, state=replace(current.state, version=version))
        try:
            if record.get("status") != "failed":
                if isinstance(change := entries.read(stored.kind, stored.data, version), entries.Learn):
                    pixels = change.decoded(functools.partial(reader.pixels, framing=engine.framing))
                    change, files = keeping.with_kept(change, pixels, "files", bool(engine.config.region))
                    made.write(files)
                    change = replace(change, pixels=pixels)
                if record.get("status") == "queued":
                    preconditions.check(current, change, record.get("if_version"))
                new = applier.apply(current, change, is_old=stored.is_old)[0]
        except RefusedError:
            pass  # as its own server would have refused it
        current = new
    return current


def _relearned(
    current: Checkpoint, start: entries.Relearn, applier: Applier, on_progress: Callable[[int, int], None]
) -> State:
    if not current.state.sources.pages:
        raise RefusedError("it has no kept images; only a server that ran with --archive keeps them")
    current, total = applier.apply(current, start)[0], sum(map(len, current.state.sources.pages))
    progress = current.relearning
    assert progress
    while (further := applier.relearner.advanced(progress, current.state, _STEP)) is not progress:
        on_progress(len((progress := further).done), total)
    return applier.apply(replace(current, relearning=progress), entries.Switch(progress.since))[0].state
