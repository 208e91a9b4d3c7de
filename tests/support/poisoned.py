"""The `streamalign` command, with a learner that certain labels harm. Real batches that do so are hard to come by."""

import os
import signal

from streamalign.learning.engine import Engine
from streamalign_cli.main import main

learn = Engine.learn


def harmed(self, state, batch, before=None, frugal=False):
    result = learn(self, state, batch, before, frugal)
    if "raises" in batch.labels:
        raise ArithmeticError("a bug in the update")
    if "kills" in batch.labels:
        os.kill(os.getpid(), signal.SIGKILL)
    if "too big" in batch.labels or ("big" in batch.labels and not frugal):
        raise MemoryError
    return result


if __name__ == "__main__":
    Engine.learn = harmed
    main()
