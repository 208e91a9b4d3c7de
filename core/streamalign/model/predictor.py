"""Runs a solution's scorer, and puts labels to its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.run import Backbone
from streamalign.errors import NoClassesError
from streamalign.inspection.regions import DefectRegion
from streamalign.inspection.verdict import UNJUDGED
from streamalign.memory.catalogue import Example
from streamalign.model.scorer import Scorer, Scores, joined
from streamalign.model.solution import Solution
from streamalign.views.view import View

_EXAMPLES = 3  # that `explain` gives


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
    sure_label: str | None = None  # the label, or its deepest parent, if such answers meet `target_precision`
    features: tuple[float, ...] | None = None  # on request
    regions: tuple[DefectRegion, ...] | None = None  # with a verdict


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

    @cached_property
    def labels(self) -> list[str]:
        """By column of the probabilities."""
        inspection, labels = self.solution.inspection, self.solution.labels
        if inspection and inspection.threshold is not None and inspection.unnamed == len(labels):
            return [*labels, inspection.unnamed_label]
        return labels

    @property
    def needs_patches(self) -> bool:
        return self.solution.inspection is not None

    @cached_property
    def quick(self) -> "Predictor":
        """Without the views that cost a pass through the adapter, or a look at every sample. It waits for no device."""
        solution = self.solution.only("memory", "colour", "text")
        return Predictor(solution, self.backbone, self.views, self.config, not self.needs_patches)

    def scores(self, encoded: Encoded) -> Scores:
        """On the model's device, for images of one shape."""
        scorer, batches = self.scorer, [getattr(encoded, name) for name in self.scorer.inputs]
        if scorer.needs_patches or scorer.runs_tail:
            parts = self.backbone.by_chunk(scorer.named_call, *batches)
        else:
            parts = [scorer.named_call(batches[0], *(each.to(scorer.basis.device) for each in batches[1:]))]
        scores = joined(parts)
        return scores | {"probabilities": scores["probabilities"][:, : len(self.labels)]}

    def probabilities(self, encoded: Encoded) -> Tensor:
        """On the host, for images of any shapes."""
        if self._on_host and not self.scorer.decides:
            return self.scorer.probabilities(encoded.hidden, encoded.features, encoded.colours)[:, : len(self.labels)]
        return torch.cat([self.scores(each)["probabilities"].cpu() for each in encoded.runs()])

    def predict(
        self, encoded: Encoded, top_k: int, explain: bool = False, examples: int = 0, features: bool = False
    ) -> list[Prediction]:
        bests = (self.best(self.scores(run), top_k) for run in encoded.runs())
        return [
            each for best in bests for each in self.explained(self.answers(best), best, explain, examples, features)
        ]

    def best(self, scores: Scores, top_k: int) -> Scores:
        """The top classes in place of all probabilities, so that little leaves the device."""
        rest, classes = dict(scores), len(self.labels)
        confidences, columns = rest.pop("probabilities")[:, :classes].topk(min(top_k, classes))
        return rest | {"confidences": confidences, "columns": columns}

    def answers(self, best: Scores) -> list[Prediction]:
        labels, predictions = self.labels, []
        rows = zip(*(best[name].tolist() for name in ("columns", "confidences", "novelty")), strict=True)
        for columns, shares, novelty in rows:
            top = tuple(Candidate(labels[at], min(share, 1.0)) for at, share in zip(columns, shares, strict=True))
            unknown = novelty > 1 - self.config.unknown_rate
            predictions.append(Prediction(top[0].label, top[0].confidence, unknown, novelty, top))
        if not self.config.good:
            names = [*self.solution.tree.names, None]
            sure = (names[at] for at in best["sure_label"].tolist())
            return [replace(each, sure_label=label) for each, label in zip(predictions, sure, strict=True)]
        return [self._inspected(each, best, row) for row, each in enumerate(predictions)]

    def _inspected(self, prediction: Prediction, best: Scores, row: int) -> Prediction:
        """Only a part that passes gets a good label. A reject is unknown if no class of defect can name it."""
        inspection = self.solution.inspection
        score = float(best["defect_score"][row]) if "defect_score" in best else None
        if not inspection or inspection.threshold is None or score is None:
            is_good = self.solution.classes.ids[prediction.label] in self.solution.classes.good(self.config.good)
            unjudged = replace(prediction, label=UNJUDGED, confidence=0.0, unknown=True) if is_good else prediction
            return replace(unjudged, defect_score=score)
        if prediction.label in inspection.good:
            return replace(prediction, unknown=False, verdict="pass", defect_score=score, regions=())
        heat, kinds, faults = (best[name][row].cpu().numpy() for name in ("heat", "kinds", "faults"))
        regions = inspection.regions(prediction.label, score, heat, kinds, faults.tolist(), self.config)
        unknown = prediction.unknown or prediction.label not in self.solution.labels
        return replace(prediction, unknown=unknown, verdict="reject", defect_score=score, regions=regions)

    def explained(
        self, predictions: list[Prediction], best: Scores, explain: bool, examples: int, features: bool
    ) -> list[Prediction]:
        """Add what was asked for."""
        columns: dict[str, list[Any]] = {}
        if count := examples or explain * _EXAMPLES:
            catalogue = self.solution.catalogue
            columns["examples"] = (
                catalogue.nearest(best["features"].cpu(), count) if catalogue else [()] * len(predictions)
            )
        if explain and "heatmap" in best:
            columns["heatmap"] = [
                tuple(map(tuple, rows)) for rows in best["heatmap"].double().round(decimals=3).tolist()
            ]
        if features:
            columns["features"] = [*map(tuple, best["features"].tolist())]
        if not columns:
            return predictions
        return [
            replace(each, **{name: column[at] for name, column in columns.items()})
            for at, each in enumerate(predictions)
        ]
