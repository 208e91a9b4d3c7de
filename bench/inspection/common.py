"""Teaching and scoring that the inspection benchmarks share. Images are rows of one encoded set."""

import copy
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from streamalign import Learner, LearningConfig, Prediction
from streamalign.encoder.hardware import tune_process
from streamalign.evaluation.cache import EncodingCache, File
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.inspection import Inspected
from streamalign.model.learn import Learn
from streamalign_cli.evaluation import default_cache

BATCH = 64


class Line:
    """An untaught inspection model with the default settings, and images encoded through the cache of `eval`."""

    def __init__(self, items: Sequence[tuple[File, str]], good: str) -> None:
        tune_process()
        self.good, self.untaught = good, Learner(config=LearningConfig(good=(good,)))
        cache = EncodingCache(default_cache(), self.untaught._engine.backbone, self.untaught.config)
        self.data = Dataset.encode(items, cache)

    def taught(
        self, rows: Sequence[int], start: Learner | None = None, label: str | None = None, marked: bool = False
    ) -> Learner:
        """`start` itself stays as it is. No batch is judged for a report, which would cost a solve each."""
        learner = copy.copy(start or self.untaught)
        marks = (self.data.marks.get(self.data.keys[row], "") if marked else "" for row in rows)
        for encoded, labels in self.data.subset(rows).batches(BATCH):
            learner._apply(Learn(encoded, [label or each for each in labels], marks=[next(marks) for _ in labels]))
        return learner

    def answers(self, learner: Learner, rows: Sequence[int]) -> list[Prediction]:
        batches = self.data.subset(rows).batches(BATCH)
        return [each for encoded, _ in batches for each in learner.predict(encoded, explain=True)]

    def judged(self, rows: Sequence[int], answers: Sequence[Prediction]) -> Inspected:
        return Inspected.of(0, self.data.subset(rows), answers, [self.good])

    def scored(self, learner: Learner, rows: Sequence[int]) -> Inspected:
        return self.judged(rows, self.answers(learner, rows))


def figures(result: Inspected) -> dict[str, Any]:
    balanced = statistics.fmean(result.point.recall.values())
    names = ("auroc", "caught", "false_rejects", "defects_found", "false_regions")
    return {name: value for name in names if (value := getattr(result, name)) is not None} | {"balanced": balanced}


def means(runs: Iterable[dict[str, Any]]) -> dict[str, Any]:
    runs = list(runs)
    return {name: round(statistics.fmean(run[name] for run in runs), 1) for name in runs[0]}
