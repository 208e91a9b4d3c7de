"""Accuracy on the magnetic tiles, with thresholds from the training folds alone.

python -m bench.inspection.tiles DATA stages|one-by-one|untaught|suspects|overlays
"""

import argparse
import itertools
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

_ONE_BY_ONE = 15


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


def stages(line: Tiles) -> None:
    """Three of each defect are drawn three times at random, and once as the first three, which show one tile."""
    results: dict[tuple[str, str], dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for order, fold in itertools.product(("in runs", "shuffled"), FOLDS):
        good, kinds = line.train(fold, GOOD), [line.train(fold, kind) for kind in line.kinds]
        start = line.taught(good if order == "in runs" else shuffled(good, fold))
        taught: list[tuple[str, list[int]]] = [("good only", [])]
        taught += [("3 of each", [row for rows in kinds for row in shuffled(rows, seed)[:3]]) for seed in range(3)]
        taught += [("3 views of one tile each", [row for rows in kinds for row in rows[:3]])]
        defects = line.train(fold, *line.kinds)
        for stage, rows in [*taught, ("all", defects if order == "in runs" else shuffled(defects, fold))]:
            answers = line.answers(line.taught(rows, start), test := line.test(fold))
            peak = line.peaks_on_masks(test, answers)
            results[order, stage][fold].append(figures(line.judged(test, answers)) | {"peak_on_mask": peak})
    for (order, stage), folds in results.items():
        by_fold = [means(runs) for runs in folds.values()]
        each = {f"{name}_by_fold": [run[name] for run in by_fold] for name in ("auroc", "false_rejects")}
        emit(order=order, taught=stage, **means(by_fold), **each)


def one_by_one(line: Tiles) -> None:
    """The first defects, where one image weighs most: in a random order, and one kind's files in a row."""
    for fold in FOLDS:
        start, defects = line.taught(line.train(fold, GOOD)), line.train(fold, *line.kinds)
        for order, rows in (("random", shuffled(defects, fold)), ("one kind", line.train(fold, line.kinds[fold]))):
            learners = itertools.accumulate(rows[:_ONE_BY_ONE], lambda old, row: line.taught([row], old), initial=start)
            curve = np.array([line.scored(learner, line.test(fold)).auroc for learner in learners], dtype=float)
            steps = {"worst_step": np.diff(curve).min(), "worst_against_start": (curve - curve[0]).min()}
            emit(fold=fold, order=order, start=curve[0], end=curve[-1], **steps)


def untaught(line: Tiles) -> None:
    """The share of a kind that is caught from good parts alone, and with every other kind taught."""
    results = defaultdict(list)
    for fold in FOLDS:
        start = line.taught(line.train(fold, GOOD))
        for kind in line.kinds:
            others = line.taught(line.train(fold, *(set(line.kinds) - {kind})), start)
            test = [row for row in line.test(fold) if line.tiles[row].label == kind]
            results[kind].append(
                {"good_only": line.scored(start, test).caught, "others": line.scored(others, test).caught}
            )
    for kind, runs in [*results.items(), ("mean", [*itertools.chain(*results.values())])]:
        emit(kind=kind, **means(runs))


def suspects(line: Tiles) -> None:
    """Twelve defects are taught as good in one batch, halfway through the good images."""
    results = defaultdict(list)
    for fold, batch in itertools.product(FOLDS, ("mixed", "mixed", "one kind")):
        good, defects, seed = line.train(fold, GOOD), line.train(fold, *line.kinds), len(results[batch, "none"])
        wrong = shuffled(defects if batch == "mixed" else line.train(fold, line.kinds[fold]), seed)[:12]
        slipped = line.taught(wrong, line.taught(good[: len(good) // 2]), GOOD)
        start = line.taught(good[len(good) // 2 :], slipped)
        for others, rows in (("none", []), ("all", [row for row in defects if row not in wrong])):
            catalogue = line.taught(rows, start)._predictor().solution.catalogue
            assert catalogue
            first, _ = catalogue.select(None, None, True, slice(20))
            results[batch, others].append(sum(each.version == slipped.version for each in first))
    for (batch, others), counts in results.items():
        emit(batch=batch, other_defects_taught=others, among_first_20=counts)


def overlays(line: Tiles) -> None:
    """Writes overlays.png: twenty defective tiles drawn at random, from three of each defect, with masks outlined."""
    from matplotlib.figure import Figure

    some = [row for kind in line.kinds for row in shuffled(line.train(0, kind), 0)[:3]]
    learner, figure = line.taught(line.train(0, GOOD) + some), Figure(figsize=(15, 12), layout="constrained")
    rows = shuffled([row for row in line.test(0) if line.tiles[row].label != GOOD], 0)[:20]
    for axes, row, answer in zip(figure.subplots(4, 5).flat, rows, line.answers(learner, rows), strict=True):
        with Image.open(line.tiles[row].path) as image:
            axes.imshow(image.convert("RGB").resize((336, 336)))
        heat = np.array(answer.heatmap) / (learner.defect_threshold or 1)
        axes.imshow(np.ones_like(heat), "autumn", alpha=0.3 * heat.clip(0, 2), extent=(0, 336, 336, 0))
        axes.contour(np.array(line.mask(row).resize((336, 336))), [127], colors="cyan", linewidths=0.7)
        axes.set(title=f"{line.tiles[row].label}: {answer.verdict}, {answer.label}", xticks=[], yticks=[])
    figure.savefig("overlays.png")


if __name__ == "__main__":
    parts = {each.__name__.replace("_", "-"): each for each in (stages, one_by_one, untaught, suspects, overlays)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--every", type=int, default=1, help="take every so many images")
    arguments = parser.parse_args()
    loaded = Tiles(arguments.data, arguments.every)
    for name in arguments.parts:
        parts[name](loaded)
