"""What an inspection model costs on an endless stream: its state's size, and the time until one more defect counts.

python -m bench.inspection.cost SET     One set of `parts`.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from bench.common import emit
from bench.inspection.parts import Parts
from streamalign import storage
from streamalign.memory.sample_ids import SampleIds
from streamalign.model.learn import Learn


def main(line: Parts) -> None:
    """Past every window: the same parts again and again, with long ids and names, and a million ids known."""
    torch.set_num_threads(1)
    engine, config = line.untaught._engine, line.untaught.config
    known = torch.arange(config.sample_id_window)
    state = replace(engine.start(), sample_ids=SampleIds(known, 0 * known))
    encoded, labels = next(line.data.subset(range(len(line.data) - 1)).batches(len(line.data)))
    for size in (config.retract_window + 500, config.retract_window + 1000):
        while state.serial < size:
            ids = [f"{state.serial + row:064}" for row in range(len(labels))]
            state, _ = engine.apply(state, Learn(encoded, labels, ids, names=[f"{each[-20:]}.jpg" for each in ids]))
        emit(samples=state.serial, kept=len(state.gallery), megabytes=len(storage.dumps(state)) / 1e6)
    start = time.process_time()
    engine.solve(state)
    solved = time.process_time()
    engine.solve(engine.apply(state, Learn(line.untaught.encode([line.photos[-1].path]), ["defect"]))[0])
    emit(new_bank_cpu_s=solved - start, one_more_defect_cpu_s=time.process_time() - solved)


if __name__ == "__main__":
    main(Parts(Path(sys.argv[1])))
