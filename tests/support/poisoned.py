"""The `streamalign` command, with a learner that certain labels harm. Real batches that do so are hard to come by."""

import os
import signal
from pathlib import Path

from streamalign.model.engine import Engine
from streamalign_cli.main import main

learn, encode = Engine.learn, Engine.encode


def harmed(self, state, batch, before=None, frugal=False):
    result = learn(self, state, batch, before, frugal)
    if "raises" in batch.labels:
        raise ArithmeticError("a bug in the update")
    if "kills" in batch.labels:
        os.kill(os.getpid(), signal.SIGKILL)
    if "too big" in batch.labels or ("big" in batch.labels and not frugal):
        raise MemoryError
    return result


def unfit_while_marked(self, images, frugal=False):
    if Path("unfit").exists():
        raise MemoryError
    return encode(self, images, frugal)


if __name__ == "__main__":
    Engine.learn, Engine.encode = harmed, unfit_while_marked
    main()
