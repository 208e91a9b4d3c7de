"""Accuracy on the magnetic tiles, with thresholds from the training folds alone.

python -m bench.inspection.tiles DATA [N]     N takes every so many images.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from bench.common import emit
from bench.inspection.common import Line, figures, means
from bench.inspection.folds import FOLDS, GOOD, tiles
from streamalign import Prediction


class Tiles(Line):
    def __init__(self, data: Path, every: int = 1) -> None:
        self.tiles = tiles(data)[::every]
        super().__init__([(each.path, each.label) for each in self.tiles], GOOD)
        self.kinds = sorted({each.label for each in self.tiles} - {GOOD})

    def train(self, fold: int, *labels: str) -> list[int]:
        return [row for row, each in enumerate(self.tiles) if each.fold != fold and each.label in labels]

    def test(self, fold: int) -> list[int]:
        return [row for row, each in enumerate(self.tiles) if each.fold == fold]

    def mask(self, row: int) -> Image.Image:
        with Image.open(self.tiles[row].path.with_suffix(".png")) as mask:
            return mask.convert("L")

    def peaks_on_masks(self, rows: Sequence[int], answers: Sequence[Prediction]) -> float:
        """The share of defective images whose hottest patch touches the mask, or is next to one that does."""
        hits = []
        for row, answer in zip(rows, answers, strict=True):
            if self.tiles[row].label != GOOD:
                heat, mask = torch.tensor(answer.heatmap), torch.from_numpy(np.array(self.mask(row)) > 127)
                near = functional.max_pool2d(functional.adaptive_max_pool2d(mask[None].float(), heat.shape), 3, 1, 1)
                hits.append(float(near.flatten()[heat.argmax()]))
        return 100 * float(np.mean(hits))


def shuffled(rows: Sequence[int], seed: int) -> list[int]:
    return [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))]


def main(line: Tiles) -> None:
    """Defects are drawn at random."""
    results: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for fold in FOLDS:
        start, defects = line.taught(line.train(fold, GOOD)), shuffled(line.train(fold, *line.kinds), fold)
        three = [row for kind in line.kinds for row in shuffled(line.train(fold, kind), fold)[:3]]
        for stage, rows in {"good only": [], "1": defects[:1], "3 of each": three, "all": defects}.items():
            answers = line.answers(line.taught(rows, start), test := line.test(fold))
            peak = line.peaks_on_masks(test, answers)
            results[stage].append(figures(line.judged(test, answers)) | {"peak_on_mask": peak})
            emit(fold=fold, taught=stage, **results[stage][-1])
    for stage, folds in results.items():
        emit(taught=stage, **means(folds))


if __name__ == "__main__":
    main(Tiles(Path(sys.argv[1]), *map(int, sys.argv[2:])))
