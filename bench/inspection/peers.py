"""anomalib's PatchCore and PaDiM beside StreamAlign, from good tiles alone. It needs `pip install anomalib`.

Each reads the same files in batches of 32 on one thread, and is timed in CPU seconds from file to score. The peers have
their own defaults, pre-processing and fit. PatchCore's coreset takes time with the square of the training set.
Give `patchcore` a run of its own, with jemalloc preloaded: its coreset fragments glibc's heap by many gigabytes.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.common import emit
from bench.inspection.common import means
from bench.inspection.folds import FOLDS, GOOD, tiles
from streamalign import Learner, LearningConfig
from streamalign.encoder.hardware import tune_process
from streamalign.evaluation.inspection import auroc

_BATCH = 32


def batches(paths: Sequence[Path]) -> Iterator[Sequence[Path]]:
    return (paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH))


class Ours:
    def __init__(self) -> None:
        tune_process()
        self.learner = Learner(config=LearningConfig(good=(GOOD,)), device="cpu")

    def learn(self, paths: Sequence[Path]) -> None:
        for batch in batches(paths):
            self.learner.learn(batch, [GOOD] * len(batch))
        assert self.learner.defect_threshold is not None  # which also solves the last version

    def score(self, paths: Sequence[Path]) -> list[Any]:
        return [each.defect_score for each in self.learner.predict(paths)]


class Peer:
    def __init__(self, name: str, backbone: str | None) -> None:
        from anomalib import models  # type: ignore[import-not-found]

        torch.manual_seed(0)
        self.module = getattr(models, name.title())(**{"backbone": backbone} if backbone else {})

    def learn(self, paths: Sequence[Path]) -> None:
        self.module.train()
        for batch in batches(paths):
            self.module.model(self._images(batch))
        self.module.fit()
        self.module.eval()

    def score(self, paths: Sequence[Path]) -> list[Any]:
        return [
            each for batch in batches(paths) for each in self.module.model(self._images(batch)).pred_score.flatten()
        ]

    def _images(self, paths: Sequence[Path]) -> torch.Tensor:
        from anomalib.data.utils import read_image  # type: ignore[import-not-found]

        return torch.stack([self.module.pre_processor.transform(read_image(path, as_tensor=True)) for path in paths])


@torch.no_grad()
def main(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    found = tiles(arguments.data)
    for name in arguments.models:
        runs = []
        for fold in FOLDS:
            good = [each.path for each in found if each.fold != fold and each.label == GOOD]
            train = [good[row] for row in np.unique(np.linspace(0, len(good) - 1, arguments.good).astype(int))]
            test = [each for each in found if each.fold == fold][:: arguments.every]
            model = Ours() if name == "streamalign" else Peer(name, arguments.backbone)
            start = time.process_time()
            model.learn(train)
            learned = time.process_time()
            scores = np.array(model.score([each.path for each in test]), dtype=float)
            rate, is_good = len(test) / (time.process_time() - learned), np.array([each.label == GOOD for each in test])
            runs.append({"auroc": auroc(scores[is_good], scores[~is_good]), "learn_s": learned - start, "rate": rate})
        emit(
            model=name,
            train=len(train),
            test=len(test),
            **means(runs),
            by_fold=[round(run["auroc"] or 0, 1) for run in runs],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", choices=("streamalign", "padim", "patchcore"))
    parser.add_argument("--good", type=int, default=1000, help="training images at most, evenly spaced")
    parser.add_argument("--every", type=int, default=1, help="score every so many images of a fold")
    parser.add_argument("--backbone", help="for the peers, in place of their defaults")
    main(parser.parse_args())
