"""anomalib's AnomalyDINO and PatchCore beside StreamAlign, from good parts alone. It needs `pip install anomalib`.

python -m bench.inspection.peers DATA streamalign|anomalydino|patchcore...     DATA is as for `parts`.

Each reads the same files in batches of 32 on one thread, and is timed in CPU seconds from file to score. The peers have
their own defaults, pre-processing and fit. Give `patchcore` a run of its own, with jemalloc preloaded: its coreset
fragments glibc's heap by many gigabytes. It also takes time with the square of the training set.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.common import emit
from streamalign import Learner, LearningConfig
from streamalign.encoder.hardware import tune_process
from streamalign.evaluation.inspection import auroc

GOOD, _BATCH = "good", 32
_PEERS = {"anomalydino": "AnomalyDINO", "patchcore": "Patchcore"}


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
    def __init__(self, name: str) -> None:
        from anomalib import models  # type: ignore[import-not-found]

        torch.manual_seed(0)
        self.module = getattr(models, _PEERS[name])()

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


def quicken_coreset() -> None:
    """The same greedy choice, with each round's distances from one product."""
    from anomalib.models.components import KCenterGreedy  # type: ignore[import-not-found]

    def update(self: Any, cluster_center: torch.Tensor) -> None:
        if self.min_distances is None:
            self.squares, self.min_distances = self.features.square().sum(1), torch.tensor(torch.inf)
        found = self.squares - 2 * (self.features @ self.features[cluster_center]) + self.squares[cluster_center]
        self.min_distances = torch.minimum(self.min_distances, found[:, None])

    KCenterGreedy.update_distances = update


@torch.no_grad()
def main(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    if arguments.quick_coreset:
        quicken_coreset()
    for folder in sorted(each.parent for each in arguments.data.glob("*/train")):
        train, good, defective = (
            sorted(folder.glob(f"{each}/*")) for each in ("train/good", "test/good", "test/defect")
        )
        for name in arguments.models:
            model = Ours() if name == "streamalign" else Peer(name)
            start = time.process_time()
            model.learn(train)
            learned = time.process_time()
            scores = np.array(model.score(good + defective), dtype=float)
            rate, area = len(scores) / (time.process_time() - learned), auroc(scores[: len(good)], scores[len(good) :])
            emit(set=folder.name, model=name, auroc=area, learn_s=learned - start, rate=rate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", choices=("streamalign", *_PEERS))
    parser.add_argument("--quick-coreset", action="store_true", help="PatchCore's time to learn is then not its own")
    main(parser.parse_args())
