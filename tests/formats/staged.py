"""The `streamalign` command as write.py needs it: its checkpoints hold what a server has only for a moment."""

import math

import torch

from streamalign.encoder import text
from streamalign_cli.main import main
from streamalign_server.writer import saving
from streamalign_server.writer.writer import Writer

relearn = Writer._relearn


def stopping_halfway(writer, progress, count):
    """A relearning that allows gaps takes one step."""
    return not (progress.allow_gaps and len(progress.done)) and relearn(writer, progress, count)


if __name__ == "__main__":
    Writer._relearn, saving._IDLE_CHECKPOINT_SECONDS = stopping_halfway, math.inf
    text._read = lambda texts: torch.eye(16)[[len(each) % 16 for each in texts]]
    main()
