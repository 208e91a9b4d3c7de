"""The latest predictions of this process, judged against the current model."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from streamalign.model.predictor import Prediction
from streamalign.model.solution import Solution
from streamalign_server.schemas.status import Drift

THRESHOLD = 1.0
CLASS_SHIFT_THRESHOLD = 0.25


class Traffic:
    def __init__(self, window: int) -> None:
        self._window, self._lock = window, threading.Lock()
        self._latest: deque[tuple[Tensor, Prediction]] = deque(maxlen=window)
        self._has_news = False

    def note(self, predictions: Sequence[Prediction], features: Tensor) -> None:
        rows = [(row.clone(), replace(each, top=())) for each, row in zip(predictions, features, strict=True)]
        with self._lock:
            self._latest.extend(rows)
            self._has_news = True

    def news(self, solution: Solution) -> Drift | None:
        """The drift, if there have been predictions since the last call."""
        has_news, self._has_news = self._has_news, False
        return self.drift(solution) if has_news else None

    def inspected(self) -> tuple[float | None, float | None]:
        """The share of verdicts that reject, and the mean defect score."""
        with self._lock:
            judged = [each for _, each in self._latest if each.verdict]
        if not judged:
            return None, None
        return fmean(each.verdict == "reject" for each in judged), fmean(each.defect_score or 0 for each in judged)

    def coverage(self) -> float | None:
        """The share of answers that have a sure label."""
        with self._lock:
            return fmean(each.sure_label is not None for _, each in self._latest) if self._latest else None

    def drift(self, solution: Solution) -> Drift:
        with self._lock:
            latest = list(self._latest)
        score = shift = 0.0
        if len(latest) == self._window and len(solution.memory.seen):
            score, shift = solution.memory.drift(torch.stack([row for row, _ in latest]))
        return Drift(
            drifted=score > THRESHOLD,
            score=score,
            threshold=THRESHOLD,
            window=self._window,
            samples=len(latest),
            unknown_rate=sum(each.unknown for _, each in latest) / len(latest) if latest else None,
            mean_confidence=sum(each.confidence for _, each in latest) / len(latest) if latest else None,
            class_shift=shift,
            class_shifted=shift > CLASS_SHIFT_THRESHOLD,
        )
