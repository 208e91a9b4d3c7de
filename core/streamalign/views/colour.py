"""The colour view: a linear discriminant of hues. It keeps a weight only where colour tells new scenes apart.

A class's score is a Student density around its mean, so an image in odd light does not outvote the other views.
"""

import torch
from torch import Tensor

from streamalign.adaptation.trial import Fold, Trial
from streamalign.config import LearningConfig
from streamalign.encoder.colours import HUES
from streamalign.memory.solved import Memory
from streamalign.memory.statistics import Statistics
from streamalign.model.solution import Solution, Tensors
from streamalign.model.state import State
from streamalign.tensors import grown, keep, shrink
from streamalign.views.view import Inputs, Part, Room, Scores, View

_SHRINKAGE, _PSEUDO_SAMPLES, _LEAST_VARIANCE = 0.4, 10, 1e-5
_FREEDOM = 81
_FIRST_WEIGHT, _JUDGED = 0.05, 60


class ColourView(View):
    name = "colour"
    usual_weight = 0.2

    def unearned_weight(self, state: State) -> float:
        """A little, until there are enough samples to judge it."""
        is_judged = state.audit and state.audit.samples >= _JUDGED
        return _FIRST_WEIGHT if state.ledger.total.colours and state.samples and not is_judged else 0.0

    def left_out(self, state: State, trial: Trial) -> Tensor | None:
        if not state.ledger.total.colours:
            return None

        def scores(fold: Fold) -> Tensor:
            colours, ids = trial.colours[fold.rows], trial.memory.class_ids
            solved = _solved(fold.statistics, ids)
            means = _centred(fold.whole, ids, solved["centre"]).float() @ solved["whiten"]
            own, whole = _squares(colours, **solved), _squares(colours, **solved | {"means": means})
            noise = fold.extra_noise(own.gather(1, fold.columns[:, None])[:, 0])
            return _scores(fold.joined(own - noise[:, None], whole))

        return trial.by_fold(scores)

    def solve(self, state: State, memory: Memory) -> Tensors:
        return _solved(state.ledger.total, memory.class_ids)

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        solved = solution.views.get(self.name)
        return _Colour(solved, room(len(solution.labels))) if solved else None


class _Colour(Part):
    needs_colours = True

    def __init__(self, solved: Tensors, classes: int) -> None:
        super().__init__()
        self.centre, self.whiten, self.means = solved["centre"], solved["whiten"], grown(solved["means"], classes)
        keep(self)

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        assert inputs.colours is not None
        return {"logits": _scores(_squares(inputs.colours, self.centre, self.whiten, self.means))}


def _solved(statistics: Statistics, class_ids: Tensor) -> Tensors:
    assert statistics.colours
    hues = statistics.colours.padded(len(statistics.seen))
    counts, means = hues.counts[class_ids], hues.means[class_ids]
    centre = counts @ means / counts.sum().clamp_min(1)
    means = _centred(statistics, class_ids, centre)
    identity, freedom = torch.eye(len(centre), dtype=torch.float64), (counts - 1).clamp_min(0).sum()
    pseudo = _PSEUDO_SAMPLES * (means.square().mean() / 2 + _LEAST_VARIANCE) * identity
    within = shrink((hues.scatter + pseudo) / (freedom + _PSEUDO_SAMPLES), _SHRINKAGE) + _LEAST_VARIANCE * identity
    whiten = torch.linalg.solve_triangular(torch.linalg.cholesky(within), identity, upper=False).T
    return {"centre": centre.float(), "whiten": whiten.float(), "means": (means @ whiten).float()}


def _centred(statistics: Statistics, class_ids: Tensor, centre: Tensor) -> Tensor:
    assert statistics.colours
    hues = statistics.colours.padded(len(statistics.seen))
    return (hues.means[class_ids] - centre) * (hues.counts[class_ids] > 0)[:, None]


def _squares(colours: Tensor, centre: Tensor, whiten: Tensor, means: Tensor) -> Tensor:
    points = (colours[:, HUES].float() - centre) @ whiten
    return points.square().sum(1, keepdim=True) - 2 * points @ means.T + means.square().sum(1)


def _scores(squares: Tensor) -> Tensor:
    return -_FREEDOM / 2 * (1 + squares.clamp_min(0) / _FREEDOM).log()
