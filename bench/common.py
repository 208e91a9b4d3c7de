"""Data sets and output that the benchmarks share."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streamalign import Bundle, Encoded, LearningConfig
from streamalign.encoder.hardware import pick_device, tune_process
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.state import State
from streamalign_cli import evaluation, terminal


def engine_for(bundle: Bundle | None = None, **config: Any) -> Engine:
    tune_process()
    return Engine(bundle or Bundle.default(), LearningConfig(**config), pick_device())


def load(data: Path, engine: Engine) -> tuple[Dataset, Dataset]:
    """`data/train` and `data/test`, encoded through the cache of `streamalign eval`."""
    with terminal.Bars() as bars:
        cache = EncodingCache(evaluation.default_cache(), engine.backbone)
        return evaluation.encode(evaluation.read_splits(data), cache, bars, engine.bundle.prior.spread)


def some_classes(data: Dataset, count: int, seed: int = 1) -> list[str]:
    return np.random.default_rng(seed).permutation(sorted(set(data.labels)))[:count].tolist()


def select(data: Dataset, classes: list[str], each: int | None = None, skip: int = 0) -> Dataset:
    labels = np.array(data.labels)
    return data.subset([row for label in classes for row in np.flatnonzero(labels == label)[skip:][:each]])


def features_of(data: Dataset) -> torch.Tensor:
    return torch.cat([encoded.features for encoded, _ in data.batches(256)])


def frozen(features: torch.Tensor) -> Encoded:
    """Enough for the `memory` learner, which never looks at the trunk's output."""
    return Encoded(torch.empty(len(features), 0), features)


def teach(engine: Engine, state: State, features: torch.Tensor, labels: Any) -> State:
    for start in range(0, len(labels), 64):
        rows = slice(start, start + 64)
        state, _ = engine.apply(state, Learn(frozen(features[rows]), [str(label) for label in labels[rows]]))
    return state


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SystemExit(complaint)


def emit(**figures: Any) -> None:
    """One JSON line for each result."""
    rounded = {name: round(float(value), 4) if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps(rounded), flush=True)
