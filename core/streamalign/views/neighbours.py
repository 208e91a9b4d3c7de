"""The neighbours' view: recent samples vote, which helps where a class is not one Gaussian blob."""

import torch
from torch import Tensor

from streamalign.adaptation.trial import Fold, Trial
from streamalign.config import LearningConfig
from streamalign.memory.neighbours import MOST_VOTERS, SCALE, Neighbours, votes
from streamalign.memory.solved import Memory
from streamalign.model.solution import Solution, Tensors, tensors_of
from streamalign.model.state import State
from streamalign.tensors import grown, keep
from streamalign.views.view import Inputs, Part, Room, Scores, View


class NeighboursView(View):
    name = "neighbours"

    def is_presumed(self, memory: Memory) -> bool:
        """A trial by scenes takes away an image's nearest voters, so it cannot show what they will give."""
        return self.config.near_copies and len(memory.seen) > 1

    def left_out(self, state: State, trial: Trial) -> Tensor:
        rows = state.ledger.latest(MOST_VOTERS)
        features = rows.features.to(self.backbone.device)  # once for all folds

        def scores(fold: Fold) -> Tensor:
            rest = ~torch.isin(rows.serials, fold.serials)
            neighbours = Neighbours.of(features[rest], rows.class_ids[rest], fold.plda, trial.memory.class_ids)
            return SCALE * fold.restored(neighbours.scores(fold.points(trial.features)) / SCALE)

        return trial.by_fold(scores)

    def solve(self, state: State, memory: Memory) -> Tensors:
        neighbours = self.solver.neighbours(state.ledger, self.config.changed(state.settings))
        return tensors_of(neighbours)

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        if not (solved := solution.views.get(self.name)):
            return None
        return _Votes(Neighbours(**solved), room(len(solution.labels)), room, self.backbone.device)


class _Votes(Part):
    def __init__(self, neighbours: Neighbours, classes: int, room: Room, device: torch.device) -> None:
        super().__init__()
        self.voters = grown(neighbours.voters().to(device).float(), room(len(neighbours.columns)))
        self.columns = grown(neighbours.columns, len(self.voters), classes - 1)
        self.counts = self.columns.bincount(minlength=classes).clamp_min(1)
        keep(self)

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        return {"logits": votes(inputs.points, self.voters, self.columns, self.counts)}
