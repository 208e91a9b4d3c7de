"""The `streamalign` command, with a learner that certain labels harm. Real batches that do so are hard to come by."""

import os
import signal
from pathlib import Path

from streamalign.encoder.pacing import low_memory
from streamalign.model.learn import Learn
from streamalign.model.methods import Method
from streamalign_cli.main import main

learn, encode = Learn.apply, Method.encode


def harmed(batch, *arguments):
    result = learn(batch, *arguments)
    if "raises" in batch.labels:
        raise ArithmeticError("a bug in the update")
    if "kills" in batch.labels:
        os.kill(os.getpid(), signal.SIGKILL)
    if "too big" in batch.labels or ("big" in batch.labels and not low_memory.get()):
        raise MemoryError
    return result


def unfit_while_marked(*arguments):
    if Path("unfit").exists():
        raise RuntimeError(Path("unfit").read_text())
    return encode(*arguments)


if __name__ == "__main__":
    Learn.apply, Method.encode = harmed, unfit_while_marked
    main()
