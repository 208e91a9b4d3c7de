"""The view of a model that has `good` classes: how odd each patch is. With a threshold, it decides the answer."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.adaptation.trainer import Trainer
from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.errors import ConfigError
from streamalign.inspection import regions
from streamalign.inspection.gallery import GalleryImage, trimmed
from streamalign.inspection.inspection import Inspection
from streamalign.inspection.inspector import Inspector
from streamalign.inspection.solved import PatchView
from streamalign.inspection.survey import Survey
from streamalign.inspection.taught import Teaching
from streamalign.inspection.verdict import agreeing, with_kinds
from streamalign.marks import WHOLE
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
    images: list[GalleryImage]
    said: Teaching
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
        rows = (page.serials.tolist(), page.class_ids.tolist(), page.keys.tolist(), page.features, encoded.grids)
        good, fresh = state.classes.good(self.config.good), tuple(map(GalleryImage.of, *rows))
        new = replace(state, gallery=trimmed((*state.gallery, *fresh), good, state.marks.by_key))
        before, added, after = (
            sum(each.class_id in good for each in some) for some in (state.gallery, fresh, new.gallery)
        )
        is_due = after < before + added or added >= _BATCH or not self._good(new)[1]
        return replace(new, surveyed=new.serial) if is_due else new

    def inspection(self, state: State, memory: Memory) -> Inspection:
        said = Teaching(state.classes, state.classes.good(self.config.good), state.marks, self.config.region)
        (good, late), defects = self._good(state), [each for each in state.gallery if each.class_id not in said.good]
        view = self._view(good, [*good, *late, *defects], said) if good else None
        return Inspection.of(view, state.classes, memory, self.config.changed(state.settings))

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        inspection = solution.inspection
        return _Verdict(inspection, solution.memory, config, room) if inspection and inspection.view else None

    def _good(self, state: State) -> tuple[list[GalleryImage], list[GalleryImage]]:
        """The good images of the bank, and those that wait for the next."""
        ids = state.classes.good(self.config.good)
        good = [each for each in state.gallery if each.class_id in ids]
        taken = sum(each.serial < state.surveyed for each in good)
        if len(good) - taken >= min(int(_WAITING_SHARE * taken), _MOST_WAITING):
            return good, []
        return good[:taken], good[taken:]

    def _view(self, good: list[GalleryImage], images: list[GalleryImage], said: Teaching) -> PatchView:
        if not ((last := self._last) and last.survey.is_of(good)):
            survey = Survey(good, last.survey if last else None)
        elif [*map(id, last.images)] == [*map(id, images)] and last.said.is_like(said):
            return last.view
        else:
            survey = last.survey
        self._last = last = _Solve(images, said, survey, PatchView.solve(survey, images, said, self.trainer.cpu_prior))
        return last.view


class _Verdict(Part):
    needs_patches = True

    def __init__(self, inspection: Inspection, memory: Memory, config: LearningConfig, room: Room) -> None:
        super().__init__()
        assert inspection.view
        self.inspector, self.decides = Inspector(inspection.view, room), inspection.threshold is not None
        self.frame, self.threshold = config.region, torch.tensor(inspection.threshold or 0.0)
        columns = max(room(len(memory.seen)), len(memory.seen) + 1)
        self.is_good, self.is_unnamed = grown(inspection.is_good, columns), torch.arange(columns) == inspection.unnamed
        self.places = grown(inspection.view.places(memory.class_ids), columns)
        self.log_prior = grown(memory.log_prior, columns, NEVER)
        self.needs_area = self.decides and config.min_defect_area > 0
        self.least_share = torch.tensor(config.min_defect_area / regions.area_of(config.region or WHOLE))
        keep(self)

    def extra_repr(self) -> str:
        return f"{self.frame}, {self.needs_area}"

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        found = self.inspector(inputs.patches, inputs.features)
        peaks, heat = found.peaks, found.heat
        if self.needs_area:
            is_large = regions.has_region(torch.maximum(heat, found.stains) > self.threshold, self.least_share)
            peaks = torch.where(is_large, peaks, torch.minimum(peaks, self.threshold - 1e-3))
        score = torch.maximum(peaks, found.faults.amax(1))
        scores = {"defect_score": score, "heatmap": regions.over_the_image(heat, self.frame) if self.frame else heat}
        if not self.decides:
            return scores
        own = functional.pad(logits, (0, len(self.places) - logits.shape[1]), value=NEVER) - self.log_prior
        logits = with_kinds(own, found.logits, self.places, self.is_good) + self.log_prior
        shares = agreeing(logits, self.is_good, self.is_unnamed, self.threshold - score, found.unfit)
        return {"probabilities": shares, **scores, "heat": heat, "kinds": found.kinds, "faults": found.faults}
