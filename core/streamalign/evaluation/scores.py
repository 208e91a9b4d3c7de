"""The figures of a stream evaluation. Accuracies are in percent."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_BINS = 15


@dataclass(frozen=True)
class Point:
    """The test images of the classes seen so far, after `samples` of the stream."""

    samples: int
    accuracy: float
    calibration_error: float
    unknown_rate: float
    recall: dict[str, float]

    @classmethod
    def of(cls, samples: int, truth: Sequence[str], answers: Sequence[tuple[str, float, bool]]) -> "Point":
        """Each answer is a label, its confidence and the unknown flag."""
        labels, confidence, unknown = map(np.array, zip(*answers, strict=True))
        right = labels == np.array(truth)
        names, classes = np.unique(truth, return_inverse=True)
        recall = 100 * np.bincount(classes, right) / np.bincount(classes)
        gaps = np.bincount(np.minimum(confidence * _BINS, _BINS - 1).astype(int), right - confidence)
        error = float(np.abs(gaps).sum() / len(right))
        by_label = dict(zip(names.tolist(), recall.tolist(), strict=True))
        return cls(samples, 100 * float(right.mean()), error, float(unknown.mean()), by_label)


def summarize(curve: Sequence[Point]) -> dict[str, float]:
    last = curve[-1]
    drops = [max(point.recall.get(label, 0) for point in curve) - recall for label, recall in last.recall.items()]
    return {
        "a_auc": statistics.fmean(point.accuracy for point in curve),
        "a_last": last.accuracy,
        "balanced_accuracy": statistics.fmean(last.recall.values()),
        "forgetting": statistics.fmean(drops),
        "calibration_error": last.calibration_error,
        "unknown_rate": last.unknown_rate,
    }
