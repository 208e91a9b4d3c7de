"""The `streamalign` command, adding up the processor time inside the encoder in the file that METER names."""

import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from streamalign.encoder.halves import Tail, Trunk
from streamalign_cli.main import main


def metered(function: Callable[..., Any], total: memoryview) -> Callable[..., Any]:
    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.thread_time()
        try:
            return function(*arguments, **options)
        finally:
            total[0] += time.thread_time() - started

    return timed


if __name__ == "__main__":
    with Path(os.environ["METER"]).open("r+b") as file:
        seconds = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
    for owner, name in ((Trunk, "stages"), (Tail, "forward"), (torch.autograd, "grad")):
        setattr(owner, name, metered(getattr(owner, name), seconds))
    main()
