"""The immutable model that predictions read."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from streamalign import storage
from streamalign.adaptation.adapters import Adapter, View
from streamalign.adaptation.carry import Head
from streamalign.config import LearningConfig
from streamalign.encoder.run import Backbone
from streamalign.errors import NoClassesError
from streamalign.memory.classes import Classes
from streamalign.memory.neighbours import Neighbours
from streamalign.memory.solved import Memory
from streamalign.model.state import Weighting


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
    """What is added to the memory's score. A part with no weight is absent."""

    weights: Weighting
    adapter: dict[str, Tensor]
    head: Head | None
    neighbours: Neighbours | None = None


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
    def weights(self) -> Weighting:
        return self.mix.weights if self.mix else Weighting(self.memory.calibration.scale)


class Predictor:
    """A snapshot with the means to run it. Any number of threads may use one."""

    def __init__(self, snapshot: Snapshot, backbone: Backbone, adapter: Adapter, config: LearningConfig) -> None:
        self.snapshot, self._backbone, self._adapter, self._config = snapshot, backbone, adapter, config

    def probabilities(self, encoded: Encoded, memory_alone: bool = False) -> tuple[Tensor, Tensor]:
        """Class probabilities [N, C] and novelty [N]."""
        memory, mix = self.snapshot.memory, self.snapshot.mix
        if not self.snapshot.labels:
            raise NoClassesError("the model has no classes yet; teach it labeled images first")
        points = memory.plda.project(encoded.features)
        scores = memory.plda.scores(points)
        novelty = memory.novelty(points, scores)
        if memory_alone or not mix:
            return memory.probabilities(scores), novelty
        logits = mix.weights.memory * scores[:, :-1] + memory.log_prior
        if mix.head:
            logits += mix.weights.adapted * mix.head(
                self._backbone.infer(self._view, encoded.hidden, encoded.features).cpu()
            )
        if mix.neighbours:
            logits += mix.weights.neighbours * mix.neighbours.scores(points)
        return logits.softmax(1), novelty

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
        return self._adapter.freeze(storage.to_device(self.snapshot.mix.adapter, self._backbone.device))
