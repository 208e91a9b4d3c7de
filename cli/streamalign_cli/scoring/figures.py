"""From outcomes to figures, all in percent."""

import bisect
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from streamalign_cli.scoring.subjects import Outcome, Subject
from streamalign_cli.terminal import some

TITLES = {
    "caught": "defects caught",
    "false_rejects": "false rejects",
    "auroc": "AUROC",
    "defects_found": "marked defects found",
    "balanced_accuracy": "balanced accuracy",
    "accuracy": "accuracy",
    "coverage": "coverage",
    "sure_precision": "sure labels right",
}
_Z, _CURVE_POINTS = 1.96, 50


def summarize(subject: Subject, outcomes: Sequence[Outcome], offered: int, taught: int) -> dict[str, Any]:
    """docs/scoring.md explains each field."""
    members: dict[str, list[Outcome]] = {}
    for each in sorted(outcomes, key=lambda each: each.truth):
        members.setdefault(each.truth, []).append(each)
    counts = {label: Counter(each.taken_for for each in rows) for label, rows in members.items()}
    recall = {label: 100 * row[label] / row.total() for label, row in counts.items()}
    trials = {"accuracy": [each.is_right for each in outcomes]}
    result: dict[str, Any] = {
        "model": subject.title,
        "version": max(subject.versions),
        "images": len(outcomes),
        "skipped": offered - len(outcomes),
        "taught": taught,
        "balanced_accuracy": statistics.fmean(recall.values()),
        "unknown": _share(each.answer.unknown for each in outcomes),
    }
    if subject.good:
        for name, is_good in (("caught", False), ("false_rejects", True)):
            trials[name] = _rejections(each for each in outcomes if each.is_good == is_good)
        located = [each.located for each in outcomes if each.located]
        if any(defects for defects, _ in located):
            trials["defects_found"] = [each for defects, _ in located for each in defects]
            result["false_regions"] = statistics.fmean(false for _, false in located)
        result |= {
            "auroc": auroc(*(_scores(outcomes, is_good) for is_good in (True, False))),
            "good": subject.good,
            "defect_threshold": subject.threshold,
            "false_reject_rate": 100 * subject.learning["false_reject_rate"],
            "rejected": {label: _share(_rejections(rows)) for label, rows in members.items()},
        }
    else:
        trials["coverage"] = [each.answer.sure_label is not None for each in outcomes]
        trials["sure_precision"] = [each.is_surely_right for each in outcomes if each.answer.sure_label is not None]
        result |= {"target_precision": 100 * subject.learning["target_precision"], "precision_curve": _curve(outcomes)}
    return result | {
        **{name: _share(each) for name, each in trials.items()},
        "basis": {name: _basis(sum(each), len(each)) for name, each in trials.items() if each},
        "classes": {label: len(rows) for label, rows in members.items()},
        "recall": recall,
        "confusion": {
            label: {answer: 100 * count / row.total() for answer, count in row.most_common()}
            for label, row in counts.items()
        },
        "confusion_counts": {label: dict(row.most_common()) for label, row in counts.items()},
        "warnings": [*_warnings(subject, list(members), offered - len(outcomes), taught)],
    }


def compare(ours: Sequence[Outcome], theirs: Sequence[Outcome], by_verdict: bool) -> dict[str, list[str]]:
    """The images that only one of two models gets right."""

    def is_right(each: Outcome) -> bool:
        return bool(each.answer.verdict) and not each.has_wrong_verdict if by_verdict else each.is_right

    before = {each.item: is_right(each) for each in theirs}
    changed = [each for each in ours if before.get(each.item) == (not is_right(each))]
    return {
        "fixed": [each.item.location for each in changed if is_right(each)],
        "broken": [each.item.location for each in changed if not is_right(each)],
    }


def auroc(good: Sequence[float], defective: Sequence[float]) -> float | None:
    """The chance that a defective part scores above a good one. A tie counts as half."""
    if not good or not defective:
        return None
    ordered = sorted(good)
    below = sum(bisect.bisect_left(ordered, each) + bisect.bisect_right(ordered, each) for each in defective)
    return 50 * below / (len(good) * len(defective))


def confusions(result: dict[str, Any]) -> list[tuple[str, str, int]]:
    """Label, wrong answer and count, the commonest first."""
    cells = ((label, *cell) for label, row in result["confusion_counts"].items() for cell in row.items())
    return sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])


def _curve(outcomes: Sequence[Outcome]) -> list[dict[str, float]]:
    """The precision of the most confident answers, at each fiftieth of the images."""
    ordered = sorted(outcomes, key=lambda each: -round(each.answer.confidence, 4))  # batches round differently
    right = [*itertools.accumulate(each.is_right for each in ordered)]
    counts = sorted({math.ceil(len(ordered) * step / _CURVE_POINTS) for step in range(1, _CURVE_POINTS + 1)})
    return [
        {
            "coverage": 100 * count / len(ordered),
            "precision": 100 * right[count - 1] / count,
            "confidence": round(100 * ordered[count - 1].answer.confidence, 1),
        }
        for count in counts
    ]


def _scores(outcomes: Iterable[Outcome], is_good: bool) -> list[float]:
    return [score for each in outcomes if each.is_good == is_good and (score := each.answer.defect_score) is not None]


def _rejections(outcomes: Iterable[Outcome]) -> list[bool]:
    return [each.answer.verdict == "reject" for each in outcomes if each.answer.verdict]


def _share(trials: Iterable[bool]) -> float | None:
    counts = Counter(trials)
    return 100 * counts[True] / counts.total() if counts else None


def _basis(count: int, total: int) -> dict[str, float]:
    """With Wilson's 95% interval."""
    centre, reach = count + _Z**2 / 2, _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    low, high = (min(max(100 * (centre + side * reach) / (total + _Z**2), 0), 100) for side in (-1, 1))
    return {"count": count, "of": total, "low": low, "high": high}


def _warnings(subject: Subject, labels: list[str], skipped: int, taught: int) -> Iterator[str]:
    if taught:
        yield f"{taught} images were taught, and are in no figure (--keep-taught scores them)"
    if skipped:
        yield f"{skipped} images could not be read, and are in no figure"
    if len(subject.versions) > 1:
        yield f"the model changed while it was scored, from version {min(subject.versions)}; score a snapshot instead"
    if untaught := [label for label in labels if label not in subject.classes]:
        yield f"the model has no class for {some(untaught)}, so those images count as wrong in accuracy and recall"
    if untested := sorted(set(subject.classes.values()) - set(labels)):
        yield f"no image tests {len(untested)} of the model's classes: {some(untested)}"
    if subject.good and not set(subject.good) & set(labels):
        yield f"no image has a good label ({some(subject.good)}), so all count as defective"
    if subject.good and subject.threshold is None:
        yield "the model has too few good images to give verdicts"
