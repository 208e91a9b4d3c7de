"""The kinds of trained head g. Like an adapter, a head holds no state: its rows, one for each class, are passed in."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.config import LearningConfig


class TrainedHead(ABC):
    def __init__(self, width: int, config: LearningConfig) -> None:
        self.width, self.config = width, config

    @abstractmethod
    def empty(self) -> Tensor:
        """The rows of no classes. A new class gets a row of zeros."""

    @abstractmethod
    def started(self, rows: Tensor, is_new: Tensor, centres: Tensor) -> Tensor:
        """The rows, with a start for those that have had no step. Only the direction of `centres` counts."""

    @abstractmethod
    def logits(self, features: Tensor, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def served(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The rows and the bias of a `Head`."""

    @abstractmethod
    def merged(self, rows: Tensor, counts: Tensor) -> Tensor:
        """One row for these classes, each by the samples that trained it."""


class Cosine(TrainedHead):
    """A class starts at its mean feature, so it has an answer before its first step."""

    def empty(self) -> Tensor:
        return torch.zeros(0, self.width)

    def started(self, rows: Tensor, is_new: Tensor, centres: Tensor) -> Tensor:
        return torch.where(is_new[:, None], functional.normalize(centres), rows)

    def logits(self, features: Tensor, rows: Tensor) -> Tensor:
        return self.config.head_scale * functional.normalize(features) @ functional.normalize(rows).T

    def served(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.config.head_scale * functional.normalize(rows), None

    def merged(self, rows: Tensor, counts: Tensor) -> Tensor:
        return functional.normalize(counts @ functional.normalize(rows), dim=0)


class Linear(TrainedHead):
    """The paper's, which starts at zero. A row ends with its bias."""

    def empty(self) -> Tensor:
        return torch.zeros(0, self.width + 1)

    def started(self, rows: Tensor, is_new: Tensor, centres: Tensor) -> Tensor:
        return rows

    def logits(self, features: Tensor, rows: Tensor) -> Tensor:
        return features @ rows[:, :-1].T + rows[:, -1]

    def served(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        return rows[:, :-1].contiguous(), rows[:, -1].contiguous()

    def merged(self, rows: Tensor, counts: Tensor) -> Tensor:
        return counts @ rows / counts.sum().clamp_min(1)


HEADS: dict[str, type[TrainedHead]] = {"cosine": Cosine, "linear": Linear}
