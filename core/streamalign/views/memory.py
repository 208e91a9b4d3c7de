"""The memory's view: a Gaussian for each class in the frozen features. It also says how novel an image is."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.adaptation.trial import Fold, Trial
from streamalign.config import LearningConfig
from streamalign.memory.calibration import USUAL_SCALE
from streamalign.memory.novelty import rank, strangeness
from streamalign.memory.plda import log_densities
from streamalign.memory.solved import Memory
from streamalign.model.solution import Solution
from streamalign.model.state import State
from streamalign.tensors import NEVER, grown, keep
from streamalign.views.view import Inputs, Part, Room, Scores, View


class MemoryView(View):
    name = "memory"
    usual_weight = USUAL_SCALE

    def left_out(self, state: State, trial: Trial) -> Tensor:
        def scores(fold: Fold) -> Tensor:
            points, ids = fold.points(trial.features), trial.memory.class_ids
            counts, means = (each[ids].to(points) for each in (fold.whole.counts, fold.whole.means))
            own, columns = replace(fold.plda, counts=counts), fold.columns.to(points.device)
            noise = fold.extra_noise((points - own.means[columns]).square().mean(1))
            gains = (noise * own.cost_of_noise[columns])[:, None]
            whole = replace(own, means=own.project(means))
            return fold.joined(own.scores(points)[:, :-1] + gains, whole.scores(points)[:, :-1])

        return trial.by_fold(scores)

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part:
        return _Densities(solution.memory, solution.leniency, room(len(solution.labels)), room)


class _Densities(Part):
    def __init__(self, memory: Memory, leniency: float, classes: int, room: Room) -> None:
        super().__init__()
        terms, calibration = memory.plda.terms, memory.calibration

        def by_class(values: Tensor, fill: float = 0) -> Tensor:
            return torch.cat([grown(values[:-1], classes, fill), values[-1:]])  # the class never seen stays last

        self.means, self.precision = grown(memory.plda.means, classes), grown(terms.precision, room(len(terms.counts)))
        self.rows, self.weighted = by_class(terms.rows), by_class(terms.weighted)
        self.offset = by_class(terms.offset, NEVER)
        self.known = grown(calibration.strangeness + leniency, room(len(calibration.strangeness)), math.inf)
        self.shares = grown(calibration.shares, len(self.known) + 1)
        keep(self)

    def logits(self, inputs: Inputs, logits: Tensor) -> Tensor:
        return log_densities(inputs.points, self.rows, self.precision, self.weighted, self.offset)[:, :-1]

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        densities = log_densities(inputs.points, self.rows, self.precision, self.weighted, self.offset)
        strange = strangeness(densities, inputs.points, self.means[densities[:, :-1].argmax(1)])
        return {"logits": densities[:, :-1], "novelty": rank(strange, self.known, self.shares)}
