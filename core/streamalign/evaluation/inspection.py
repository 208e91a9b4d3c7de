"""The evaluation of an inspection model. Every test image counts at every point, whether or not its kind was taught."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from streamalign.errors import InputError
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import EngineContestant, stops
from streamalign.evaluation.scores import Point
from streamalign.inspection import runs
from streamalign.marks import located, marks_in, region_figures
from streamalign.memory.classes import Classes
from streamalign.model.predictor import Prediction

_COMPARED_AT_ONCE = 2048


@dataclass(frozen=True)
class Inspected:
    """In percent. A figure is None without the images, the scores or the verdicts that it needs."""

    point: Point
    auroc: float | None
    caught: float | None
    false_rejects: float | None
    rejected: dict[str, float | None]  # by label
    defects_found: float | None  # of those that have marks
    false_regions: float | None  # a count, for each good or marked image

    @classmethod
    def of(cls, samples: int, test: Dataset, answers: Sequence[Prediction], good: Collection[str]) -> "Inspected":
        labels, verdicts = np.array(test.labels), [each.verdict for each in answers]
        is_good, is_rejected = np.isin(labels, list(good)), np.array(verdicts) == "reject"

        def rejected(rows: NDArray[np.bool_]) -> float | None:
            return 100 * float(is_rejected[rows].mean()) if rows.any() and all(verdicts) else None

        point = Point.of(samples, test.labels, [(each.label, each.confidence, each.unknown) for each in answers])
        scores = np.array([each.defect_score for each in answers], dtype=float)
        by_label = {label: rejected(labels == label) for label in point.recall}
        placed = [
            located(marks_in(test.marks.get(key, "")), [region.box for region in answer.regions])
            for key, answer, is_sound in zip(test.keys, answers, is_good, strict=True)
            if answer.regions is not None and (is_sound or key in test.marks)
        ]
        area = auroc(scores[is_good], scores[~is_good])
        return cls(point, area, rejected(~is_good), rejected(is_good), by_label, **region_figures(placed))


def auroc(good: NDArray[np.float64], defective: NDArray[np.float64]) -> float | None:
    """The chance that a defective part scores above a good one. A tie counts as half."""
    if not len(good) or not len(defective) or np.isnan(good).any():
        return None
    ordered = np.sort(good)
    return 50 * float((ordered.searchsorted(defective) + ordered.searchsorted(defective, "right")).mean()) / len(good)


def replay(
    contestant: EngineContestant,
    stream: Dataset,
    test: Dataset,
    batch_size: int,
    advance: Callable[[int], None] = lambda _: None,
) -> list[Inspected]:
    names, classes = contestant.engine.config.good, Classes().including([*stream.labels, *test.labels])
    good, contestant.marks = (
        {*map(classes.label, classes.good(names))},
        (stream.marks.get(each, "") for each in stream.keys),
    )
    if not good & set(stream.labels):
        raise InputError(
            f"no training image has the good label {names[0]!r}; there are {sorted(set(stream.labels))[:10]}"
        )
    if not len(test):
        raise InputError("there is no test image; a class needs two different parts for one to be held out")
    return [
        Inspected.of(samples, test, contestant.predict(test), good)
        for samples in stops(contestant, stream, batch_size, advance)
    ]


def split(data: Dataset) -> tuple[Dataset, Dataset]:
    """A sixth of each class for testing, in runs. Near-copies of an image stay on one side."""
    patches = (each for encoded, _ in data.batches(16) for each in encoded.grids)
    layouts, labels = torch.stack([runs.layout(each) for each in patches]), np.array(data.labels)
    usual, tested = layouts.mean(0), set[bytes]()
    for label in np.unique(labels):
        for rows in torch.from_numpy(np.flatnonzero(labels == label)).split(_COMPARED_AT_ONCE):
            tested.update(data.keys[row] for row in rows[runs.folds(runs.parts(layouts[rows], usual)) == 1].tolist())
    return data.apart(tested)
