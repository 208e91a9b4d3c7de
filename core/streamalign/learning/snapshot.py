"""The immutable model that predictions read."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from streamalign import storage
from streamalign.backbones.backbone import Backbone
from streamalign.errors import NoClassesError
from streamalign.learning.adapters import Adapter, View
from streamalign.learning.carry import Head
from streamalign.learning.classes import Classes
from streamalign.learning.config import LearningConfig
from streamalign.learning.memory import Memory


@dataclass(frozen=True)
class Candidate:
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    """`novelty` is the share of known-class images that look more familiar than this one."""

    label: str
    confidence: float
    unknown: bool
    novelty: float
    top: tuple[Candidate, ...]


@dataclass(frozen=True)
class Encoded:
    """Images after the frozen part of the encoder. Learning and prediction accept this in place of images."""

    hidden: Tensor  # the trunk's output
    features: Tensor  # [N, d] the frozen view

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Tensor | list[int]) -> "Encoded":
        return Encoded(self.hidden[rows], self.features[rows])


@dataclass(frozen=True)
class Mix:
    """score = w₁ · memory score + w₂ · head(adapted features)"""

    memory_weight: float
    adapted_weight: float
    weights: dict[str, Tensor]  # the adapter's
    head: Head


@dataclass(frozen=True)
class Snapshot:
    version: int
    classes: Classes
    memory: Memory
    mix: Mix | None  # None: the memory answers alone

    @cached_property
    def labels(self) -> list[str]:
        """By column."""
        return [self.classes.label(id_) for id_ in self.memory.class_ids.tolist()]

    @property
    def weights(self) -> tuple[float, float]:
        return (self.mix.memory_weight, self.mix.adapted_weight) if self.mix else (self.memory.calibration.scale, 0.0)


class Predictor:
    """A snapshot with the means to run it. Any number of threads may use one."""

    def __init__(self, snapshot: Snapshot, backbone: Backbone, adapter: Adapter, config: LearningConfig) -> None:
        self.snapshot, self._backbone, self._adapter, self._config = snapshot, backbone, adapter, config

    def probabilities(self, encoded: Encoded, adapted: bool = True) -> tuple[Tensor, Tensor]:
        """Class probabilities [N, C] and novelty [N]."""
        memory, mix = self.snapshot.memory, self.snapshot.mix
        if not self.snapshot.labels:
            raise NoClassesError("the model has no classes yet; teach it labeled images first")
        scores = memory.plda.scores(memory.plda.project(encoded.features))
        novelty = memory.calibration.novelty(scores)
        if mix and adapted:
            head = mix.head(self._backbone.run(self._view, encoded.hidden, encoded.features).cpu())
            logits = mix.memory_weight * scores[:, :-1] + mix.adapted_weight * head
            return (logits + memory.log_prior).softmax(1), novelty
        return memory.probabilities(scores), novelty

    def predict(self, encoded: Encoded, top_k: int) -> list[Prediction]:
        probabilities, novelties = self.probabilities(encoded)
        confidences, columns = probabilities.clamp_max(1).topk(min(top_k, probabilities.shape[1]))
        predictions = []
        for row, shares, novelty in zip(columns.tolist(), confidences.tolist(), novelties.tolist(), strict=True):
            top = tuple(Candidate(self.snapshot.labels[at], share) for at, share in zip(row, shares, strict=True))
            unknown = novelty > 1 - self._config.unknown_rate
            predictions.append(Prediction(top[0].label, top[0].confidence, unknown, novelty, top))
        return predictions

    @cached_property
    def _view(self) -> View:
        assert self.snapshot.mix
        return self._adapter.freeze(storage.to_device(self.snapshot.mix.weights, self._backbone.device))
