"""The scorer's last step: the label, or else its deepest parent, that is right often enough."""

import math

import torch
from torch import Tensor, nn

from streamalign.config import LearningConfig
from streamalign.model.solution import Solution
from streamalign.tensors import grown, keep
from streamalign.views.view import Room


class Sure(nn.Module):
    def __init__(self, solution: Solution, config: LearningConfig, room: Room) -> None:
        super().__init__()
        tree, classes = solution.tree, room(len(solution.labels))
        self.levels, self.count = grown(tree.levels, classes), torch.tensor(len(solution.labels))
        self.least = grown(solution.thresholds(config.target_precision).least, classes, math.inf)
        parents = tree.members.shape[1]
        self.members = grown(grown(tree.members, classes).T, room(parents)) if parents else None
        self.most_novelty = torch.tensor(1 - config.unknown_rate)
        keep(self)

    def forward(self, probabilities: Tensor, novelty: Tensor) -> Tensor:
        """[N] places among the tree's names; −1 for none."""
        confidences, columns = probabilities.max(1, keepdim=True)
        names, least = self.levels[columns[:, 0]], self.least[columns[:, 0]]
        if self.members is not None:
            above = (probabilities @ self.members.T).gather(1, (names[:, 1:] - self.count).clamp_min(0))
            confidences = torch.cat([confidences, above], dim=1)
        is_sure = (confidences >= least) & (novelty <= self.most_novelty)[:, None]
        is_deepest = is_sure & (is_sure.float().cumsum(1) == 1)
        return torch.where(is_deepest, names + 1, 0).sum(1) - 1
