"""Learns an archived stream again, into a new data directory."""

import contextlib
import itertools
import logging
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streamalign.bundle import Bundle, check_free
from streamalign.config import LearningConfig
from streamalign.encoder.hardware import pick_device
from streamalign.errors import ConfigError, InputError, StorageError
from streamalign.images import Pixels, decode
from streamalign.model.changes import Configure
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.state import State
from streamalign_server.store import checkpoints
from streamalign_server.store.archive.reading import Archived, Contents
from streamalign_server.store.archive.writing import Archive
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity

logger = logging.getLogger(__name__)
_CLASSES_SHOWN = 20
_ALLOW_GAPS = "pass --allow-gaps to rebuild without them"


def rebuild(
    source: Path,
    target: Path,
    bundle: Bundle | None,
    asked: dict[str, Any],
    *,
    device: str,
    allow_gaps: bool,
    on_progress: Callable[[int, int], None],
    model: str | None = None,
) -> State:
    """Whatever `bundle` and `asked` leave open stays as it was in `source`. `target` appears whole or not at all."""
    old, identity = _find(DataDir(source), model)
    check_free(target)
    with contextlib.ExitStack() as stack:
        try:
            archive = stack.enter_context(contextlib.closing(Contents(old.archive)))
        except sqlite3.Error as error:
            raise StorageError(f"{old.archive} cannot be read ({error}); see docs/durability.md") from error
        if not allow_gaps:
            _check(archive, old, identity)
        logger.info("The archive reaches to version %d of the old model", archive.summary.version)
        bundle = bundle or old.bundle()
        new_identity = Identity.new(bundle, _config(identity.config.changed(archive.summary.settings), asked), True)
        engine = Engine(bundle, new_identity.config, pick_device(device))

        target.resolve().parent.mkdir(parents=True, exist_ok=True)
        new = DataDir(Path(tempfile.mkdtemp(prefix=".rebuild-", dir=target.resolve().parent)))
        stack.callback(shutil.rmtree, new.path, ignore_errors=True)
        with contextlib.closing(Archive(new.archive)) as copy:
            state = _relearn(archive, copy, engine, allow_gaps, on_progress)
        if differences := _differences(archive, Counter(dict(enumerate(state.ledger.total.seen.tolist())))):
            logger.warning("The new model has other samples than the old one: %s", _listed(differences))
        checkpoints.seed(new.saves, new_identity, state)
        new.keep(new_identity, bundle, has_log=False)
        new.path.replace(target)
    return state


def _find(root: DataDir, name: str | None) -> tuple[DataDir, Identity]:
    named = {str(each.name): each for each in root.named()}
    if name is not None and name not in named:
        raise ConfigError(f"{root.path} has no model named {name!r}; it has {[*named]} beside its default one")
    if name is None and named:
        logger.warning("Only the default model is rebuilt; --model picks one of %s", [*named])
    folder = root if name is None else root.of(named[name])
    if not (identity := folder.identity()[0]) or not folder.archive.exists():
        raise ConfigError(f"{folder.path} has no archive; only a server that ran with --archive can be rebuilt")
    return folder, identity


def _config(old: LearningConfig, asked: dict[str, Any]) -> LearningConfig:
    new = LearningConfig(**old.model_dump(exclude={"adapter_rate"} if "adapter" in asked else None) | asked)
    if new.region != old.region:
        raise ConfigError("a rebuild cannot change `region`: the archived images are cut already. Teach a new model")
    return new


def _check(archive: Contents, folder: DataDir, identity: Identity) -> None:
    first, last = int(not identity.seeded), max([archive.summary.version, *folder.saves.versions("checkpoints")])
    if (missing := last + 1 - first - archive.versions(first)) > 0:
        raise ConfigError(
            f"the archive in {folder.path} lacks {missing} versions, learned before --archive was set or by "
            f"another server; {_ALLOW_GAPS}"
        )
    counts = Counter(sample.class_id for sample in archive.samples)
    lost = {
        id_: text
        for id_, text in _differences(archive, counts).items()
        if archive.lacking[id_] or not counts[id_] + archive.dropped[id_]
    }
    if lost:
        raise ConfigError(
            f"the archive in {folder.path} lacks images that a delete removed and a restore brought back: "
            f"{_listed(lost)}. Teach them again under their sample ids, or {_ALLOW_GAPS}"
        )


def _differences(archive: Contents, counts: Counter[int]) -> dict[int, str]:
    """Where `counts` are not the old model's, by class id."""
    old, found = archive.summary.counts, {}
    for id_, label in enumerate(archive.classes.labels):
        if label is not None and (not counts[id_] if old is None else counts[id_] != old[id_]):
            why = f" ({archive.dropped[id_]} were erased or corrected)" if archive.dropped[id_] else ""
            found[id_] = f"{label!r} has {counts[id_]} of {'its' if old is None else int(old[id_])} samples{why}"
    return found


def _listed(texts: dict[int, str]) -> str:
    more = f"; and {len(texts) - _CLASSES_SHOWN} more classes" if len(texts) > _CLASSES_SHOWN else ""
    return "; ".join([*texts.values()][:_CLASSES_SHOWN]) + more


def _relearn(
    archive: Contents, copy: Archive, engine: Engine, allow_gaps: bool, on_progress: Callable[[int, int], None]
) -> State:
    """The batches get negative versions, so that the new model begins at 0."""
    batches = [list(batch) for _, batch in itertools.groupby(archive.samples, lambda sample: sample.version)]
    state = replace(engine.start(), classes=archive.classes, version=-len(batches) - 1)
    for batch in batches:
        images = {each: _read(archive, each, engine.backbone.image_size, allow_gaps) for each in batch}
        if not (found := {each: image for each, image in images.items() if image}):
            state = replace(state, version=state.version + 1)
            continue
        pngs, pixels = zip(*found.values(), strict=True)
        ids = [each.sample_id for each in found if each.sample_id is not None]
        change = Learn(
            torch.from_numpy(np.stack(pixels)),
            [archive.classes.label(each.class_id) for each in found],
            ids if len(ids) == len(found) else None,
            names=[each.name for each in found],
            time=batch[0].time,
        )
        old, (state, _) = state, engine.apply(state, change)
        copy.record(change, old, state, 0, pngs)
        on_progress(state.serial, len(archive.samples))
    if not state.samples:
        raise ConfigError("the archive holds no samples")
    classes, seen = state.classes, state.ledger.total.padded(len(state.classes.labels)).seen
    for id_ in (seen == 0).nonzero()[:, 0].tolist():
        classes = classes.deleted(id_)
    # The ids that a model gives come from its serial, so that must not go back.
    last = replace(state, classes=classes, serial=max(state.serial, archive.summary.serial))
    copy.record(Configure({}), state, replace(last, version=0), 0)
    return last


def _read(archive: Contents, sample: Archived, size: int, allow_gaps: bool) -> tuple[bytes, Pixels] | None:
    try:
        png = archive.png(sample)
        return png, decode(png, size)
    except (sqlite3.DatabaseError, InputError) as error:
        if allow_gaps:
            return None
        raise StorageError(f"images of version {sample.version} are damaged ({error}); {_ALLOW_GAPS}") from error
