"""Learns an archived stream again, into a new data directory."""

import contextlib
import itertools
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streamalign.bundle import Bundle, check_free
from streamalign.config import LearningConfig
from streamalign.encoder.hardware import pick_device
from streamalign.errors import ConfigError
from streamalign.images import decode
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.state import State
from streamalign_server.store import checkpoints
from streamalign_server.store.archive import Archive
from streamalign_server.store.datadir import DataDir
from streamalign_server.store.identity import Identity
from streamalign_server.store.saves import DiskSaves

logger = logging.getLogger(__name__)


def rebuild(
    source: Path,
    target: Path,
    bundle: Bundle | None,
    asked: dict[str, Any],
    *,
    device: str,
    allow_gaps: bool,
    on_progress: Callable[[int, int], None],
) -> State:
    """Whatever `bundle` and `asked` leave open stays as it was in `source`. `target` appears whole or not at all."""
    old = DataDir(source)
    if not (identity := old.identity()[0]) or not old.archive.exists():
        raise ConfigError(f"{source} has no archive; only a server that ran with --archive can be rebuilt")
    check_free(target)
    kept = identity.config.model_dump(exclude={"adapter_rate"} if "adapter" in asked else None)
    bundle = bundle or old.bundle()
    new_identity = Identity.new(bundle, LearningConfig(**kept | asked), seeded=True)
    engine = Engine(bundle, new_identity.config, pick_device(device))

    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".rebuild-", dir=target.resolve().parent))
    try:
        new = DataDir(staging)
        with (
            contextlib.closing(Archive(old.archive)) as archive,
            contextlib.closing(Archive(new.archive)) as copy,
            archive.reading(),
        ):
            if not allow_gaps and (missing := archive.missing_versions(first=0 if identity.seeded else 1)):
                raise ConfigError(
                    f"the archive in {source} lacks {missing} versions, learned before --archive was set or by "
                    "another server; pass --allow-gaps to rebuild without them"
                )
            logger.info("The archive reaches to version %d of the old model", archive.last_version())
            state = _relearn(archive, copy, engine, on_progress)
        checkpoints.seed(DiskSaves(staging), new_identity, state)
        new.keep(new_identity, bundle, has_log=False)
        staging.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return state


def _relearn(archive: Archive, copy: Archive, engine: Engine, on_progress: Callable[[int, int], None]) -> State:
    samples, classes = archive.surviving(), archive.classes()
    if not samples:
        raise ConfigError("the archive holds no samples")
    present = {sample.class_id for sample in samples}
    for id_, label in enumerate(classes.labels):
        if label is not None and id_ not in present:
            classes = classes.deleted(id_)
    state = replace(engine.start(), classes=classes)
    batches = [list(batch) for _, batch in itertools.groupby(samples, lambda sample: sample.version)]
    for number, batch in enumerate(batches):
        pngs = [archive.png(sample) for sample in batch]
        pixels = torch.from_numpy(np.stack([decode(png, engine.backbone.image_size) for png in pngs]))
        sample_ids = [sample.sample_id for sample in batch if sample.sample_id is not None]
        state, _ = engine.apply(state, Learn(pixels, [classes.label(each.class_id) for each in batch], sample_ids))
        copy.inherit(number - len(batches), batch, pngs, classes)
        on_progress(state.serial, len(samples))
    return state
