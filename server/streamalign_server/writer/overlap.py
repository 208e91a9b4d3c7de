"""Under a backlog, audits and solves run on a thread of their own, while the device takes the next updates."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from streamalign.encoder.pacing import auditor
from streamalign.model.engine import Engine
from streamalign_server.store.checkpoints import Checkpoint
from streamalign_server.store.published import Published

_thread = ThreadPoolExecutor(1, "solver")  # only one, so that a solve comes after the audit that it needs


def pays(engine: Engine) -> bool:
    """On a CPU the updates need every core."""
    return engine.backbone.device.type == "cuda"


@contextlib.contextmanager
def audits(on: bool) -> Iterator[None]:
    token = auditor.set(_thread if on else None)
    try:
        yield
    finally:
        auditor.reset(token)


def solve(checkpoint: Checkpoint, engine: Engine) -> Future[Published]:
    return _thread.submit(Published.of, checkpoint, engine)
