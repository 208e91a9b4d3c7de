"""The latest predictions of this process, judged against the current model."""

import threading
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from streamalign.model.predictor import Prediction
from streamalign.model.solution import Solution
from streamalign_server.schemas import Drift

THRESHOLD = 1.0
CLASS_SHIFT_THRESHOLD = 0.25


class Traffic:
    def __init__(self, window: int) -> None:
        self._window, self._lock = window, threading.Lock()
        self._latest: deque[tuple[Tensor, float, bool]] = deque(maxlen=window)

    def note(self, predictions: Sequence[Prediction], features: Tensor) -> None:
        rows = [(row.clone(), each.confidence, each.unknown) for each, row in zip(predictions, features, strict=True)]
        with self._lock:
            self._latest.extend(rows)

    def drift(self, solution: Solution) -> Drift:
        with self._lock:
            latest = list(self._latest)
        score = shift = 0.0
        if len(latest) == self._window and solution.labels:
            score, shift = solution.memory.drift(torch.stack([row for row, _, _ in latest]))
        return Drift(
            drifted=score > THRESHOLD,
            score=score,
            threshold=THRESHOLD,
            window=self._window,
            samples=len(latest),
            unknown_rate=sum(unknown for _, _, unknown in latest) / len(latest) if latest else None,
            mean_confidence=sum(confidence for _, confidence, _ in latest) / len(latest) if latest else None,
            class_shift=shift,
            class_shifted=shift > CLASS_SHIFT_THRESHOLD,
        )
