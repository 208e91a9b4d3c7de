"""What the adapted view adds on far domains, on the trials of `bench.far`.

python -m bench.adapted --tiles TILES --steel STEEL --fashion FASHION
"""

from pathlib import Path
from typing import Any

import numpy as np
import typer

from bench.common import emit, engine_for
from bench.far import Trial, balanced_accuracy, domains
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import ordered
from streamalign.model.engine import Engine
from streamalign_cli.evaluation import default_cache

REHEARSING = {"rehearsals": 2, "adapter_rate": 1e-3}
ROWS: dict[str, dict[str, Any]] = {
    "memory": {"method": "memory"},
    "no steps": {"step_size": 10**9},
    "default": {},
    "no alignment": {"alpha": 0, "contrastive_weight": 0},
    "rehearsing": REHEARSING,
    "four blocks": REHEARSING | {"adapt_blocks": 4},
}


def measure(engine: Engine, trial: Trial) -> float:
    cache = EncodingCache(default_cache(), engine.backbone)
    stream, scored = Dataset.encode(trial.stream, cache), Dataset.encode(trial.scored, cache)
    return balanced_accuracy(engine, ordered(stream, "si-blurry", trial.seed), scored)


def main(tiles: Path | None = None, steel: Path | None = None, fashion: Path | None = None) -> None:
    data = domains(tiles, steel, fashion)
    for row, settings in ROWS.items():
        engine = engine_for(**settings)
        for name, trials in data.items():
            scores = np.array([measure(engine, trial) for trial in trials])
            emit(learner=row, data=name, balanced_accuracy=scores.mean(), by_trial=scores.round(1).tolist())


if __name__ == "__main__":
    typer.run(main)
