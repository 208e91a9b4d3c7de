"""The view of a model that has `good` classes: how odd each patch is. With a threshold, it decides the answer."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from streamalign.adaptation.trainer import Trainer
from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.errors import ConfigError
from streamalign.inspection.gallery import Specimen, trimmed
from streamalign.inspection.inspection import Inspection
from streamalign.inspection.inspector import Inspector
from streamalign.inspection.solved import PatchView
from streamalign.inspection.survey import Survey
from streamalign.inspection.verdict import agreeing, with_kinds
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.solver import Solver
from streamalign.model.solution import Solution
from streamalign.model.state import State
from streamalign.tensors import NEVER, grown, keep
from streamalign.views.view import Inputs, Part, Room, Scores, View

# Good images that trickle in wait for a new bank until they are this share of all, or this many, or come in a batch.
_WAITING_SHARE, _MOST_WAITING, _BATCH = 1 / 16, 16, 8


class _Solve(NamedTuple):
    gallery: list[Specimen]
    survey: Survey
    view: PatchView


class PatchesView(View):
    """It remembers its last solve, which saves work and changes no result."""

    name = "patches"

    def __init__(self, trainer: Trainer, solver: Solver) -> None:
        super().__init__(trainer, solver)
        if not self.backbone.trunk.blocks:
            raise ConfigError(f"adapt_blocks is {self.config.adapt_blocks}, which leaves inspection no frozen block")
        self._last: _Solve | None = None

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        assert encoded.patches is not None
        rows = (
            page.serials.tolist(),
            page.class_ids.tolist(),
            page.keys.tolist(),
            page.features,
            encoded.patches.cpu(),
        )
        good, fresh = self._good_ids(state), tuple(map(Specimen.of, *rows))
        new = replace(state, gallery=trimmed((*state.gallery, *fresh), good))
        is_due = (
            len(new.gallery) < len(state.gallery) + len(fresh)
            or sum(each.class_id in good for each in fresh) >= _BATCH
            or not self._good(new)[1]
        )
        return replace(new, surveyed=new.serial) if is_due else new

    def inspection(self, state: State, memory: Memory) -> Inspection:
        ids, (good, late) = self._good_ids(state), self._good(state)
        view = self._view(good, [each for each in state.gallery if each.class_id not in ids]) if good else None
        is_good = torch.isin(memory.class_ids, torch.tensor(list(ids), dtype=torch.int64))
        return Inspection.of(view, late, is_good, memory, self.config.changed(state.settings))

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        if not (inspection := solution.inspection) or not inspection.view:
            return None
        inspector = Inspector(inspection.view, self.backbone.taps.side, config.region, room)
        return _Verdict(inspector, inspection, solution.memory, room(len(solution.labels)))

    def _good_ids(self, state: State) -> frozenset[int]:
        """Through aliases too, so a good class stays one under a new name."""
        return frozenset(state.classes.ids[label] for label in self.config.good if label in state.classes.ids)

    def _good(self, state: State) -> tuple[list[Specimen], list[Specimen]]:
        """The good images of the bank, and those that wait for the next."""
        ids = self._good_ids(state)
        good = [each for each in state.gallery if each.class_id in ids]
        taken = sum(each.serial < state.surveyed for each in good)
        if len(good) - taken >= min(int(_WAITING_SHARE * taken), _MOST_WAITING):
            return good, []
        return good[:taken], good[taken:]

    def _view(self, good: list[Specimen], defects: list[Specimen]) -> PatchView:
        gallery, last = [*good, *defects], self._last
        if last and [*map(id, last.gallery)] == [*map(id, gallery)] and last.survey.is_of(good):
            return last.view
        survey = last.survey if last and last.survey.is_of(good) else Survey(good, last.survey if last else None)
        self._last = last = _Solve(gallery, survey, PatchView.solve(survey, good, defects, self.trainer.cpu_prior))
        return last.view


class _Verdict(Part):
    needs_patches = True

    def __init__(self, inspector: Inspector, inspection: Inspection, memory: Memory, classes: int) -> None:
        super().__init__()
        assert inspection.view
        self.inspector, self.decides = inspector, inspection.threshold is not None
        self.is_good, self.threshold = grown(inspection.is_good, classes), torch.tensor(inspection.threshold or 0.0)
        self.places = grown(inspection.view.places(memory.class_ids), classes)
        self.log_prior = grown(memory.log_prior, classes, NEVER)
        keep(self)

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        score, heatmap, kinds = self.inspector(inputs.patches, inputs.features)
        scores = {"defect_score": score, "heatmap": heatmap}
        if not self.decides:
            return scores
        logits = with_kinds(logits - self.log_prior, kinds, self.places, self.is_good) + self.log_prior
        return {"probabilities": agreeing(logits, self.is_good, self.threshold - score), **scores}
