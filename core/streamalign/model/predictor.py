"""Runs a solution's scorer, and puts labels to its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.run import Backbone
from streamalign.errors import NoClassesError
from streamalign.memory.catalogue import Example
from streamalign.model.scorer import Scorer, Scores
from streamalign.model.solution import Solution
from streamalign.views.view import View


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
    verdict: str | None = None  # this and the next two are an inspection model's
    defect_score: float | None = None
    heatmap: tuple[tuple[float, ...], ...] | None = None  # this and `examples` come with `explain`
    examples: tuple[Example, ...] | None = None


class Predictor:
    """Any number of threads may use one."""

    def __init__(
        self,
        solution: Solution,
        backbone: Backbone,
        views: Sequence[View],
        config: LearningConfig,
        on_host: bool = False,
    ) -> None:
        self._on_host = on_host
        self.solution, self.backbone, self.views, self.config = solution, backbone, views, config

    @cached_property
    def scorer(self) -> Scorer:
        if not self.solution.labels:
            raise NoClassesError("the model has no classes yet; teach it labeled images first")
        if self._on_host:
            return Scorer(self.solution, self.backbone, self.views, self.config)
        device = self.backbone.device
        return Scorer(self.solution, self.backbone, self.views, self.config, device.type == "cuda").to(device)

    @property
    def needs_patches(self) -> bool:
        return self.solution.inspection is not None

    @cached_property
    def memory_alone(self) -> "Predictor":
        """It needs only the frozen features, which saves a pass through the adapter and a wait for the device."""
        return Predictor(self.solution.memory_alone(), self.backbone, self.views, self.config, not self.needs_patches)

    def scores(self, encoded: Encoded) -> Scores:
        """On the model's device."""
        if self.scorer.needs_patches:
            assert encoded.patches is not None
            parts = self.backbone.by_chunk(self.scorer, encoded.hidden, encoded.features, encoded.patches)
        elif not self.scorer.runs_tail:
            parts = [self.scorer(encoded.hidden, encoded.features.to(self.scorer.basis.device))]
        else:
            parts = self.backbone.by_chunk(self.scorer, encoded.hidden, encoded.features)
        scores = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return scores | {"probabilities": scores["probabilities"][:, : len(self.solution.labels)]}

    def predict(self, encoded: Encoded, top_k: int, explain: bool = False) -> list[Prediction]:
        best = self.best(self.scores(encoded), top_k)
        return self.explained(self.answers(best), best) if explain else self.answers(best)

    def best(self, scores: Scores, top_k: int) -> Scores:
        """The top classes in place of all probabilities, so that little leaves the device."""
        rest, classes = dict(scores), len(self.solution.labels)
        confidences, columns = rest.pop("probabilities")[:, :classes].topk(min(top_k, classes))
        return rest | {"confidences": confidences, "columns": columns}

    def answers(self, best: Scores) -> list[Prediction]:
        labels, predictions = self.solution.labels, []
        rows = zip(*(best[name].tolist() for name in ("columns", "confidences", "novelty")), strict=True)
        for columns, shares, novelty in rows:
            top = tuple(Candidate(labels[at], min(share, 1.0)) for at, share in zip(columns, shares, strict=True))
            unknown = novelty > 1 - self.config.unknown_rate
            predictions.append(Prediction(top[0].label, top[0].confidence, unknown, novelty, top))
        return (
            [*map(self._inspected, predictions, best["defect_score"].tolist())]
            if "defect_score" in best
            else predictions
        )

    def _inspected(self, prediction: Prediction, score: float) -> Prediction:
        """A part that passes is known. One that is rejected is unknown if no class of defect can name it."""
        inspection = self.solution.inspection
        if not inspection or inspection.threshold is None:
            return replace(prediction, defect_score=score)
        rejected = score > inspection.threshold
        unknown = rejected and (prediction.unknown or bool(inspection.is_good.all()))
        return replace(prediction, unknown=unknown, verdict="reject" if rejected else "pass", defect_score=score)

    def explained(self, predictions: list[Prediction], best: Scores) -> list[Prediction]:
        """Add what `explain` asks for."""
        catalogue = self.solution.catalogue
        examples = catalogue.nearest(best["features"].cpu()) if catalogue else [()] * len(predictions)
        maps = best["heatmap"].double().round(decimals=3).tolist() if "heatmap" in best else [None] * len(predictions)
        return [
            replace(each, examples=near, heatmap=rows and tuple(map(tuple, rows)))
            for each, near, rows in zip(predictions, examples, maps, strict=True)
        ]
