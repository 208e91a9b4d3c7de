"""How confident an answer must be to be right often enough, from samples that were left out.

A label such as `Apple > Gala` has parents. A parent's confidence is the sum of its classes'. K samples, C classes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from streamalign.tensors import grown

SEPARATOR = " > "
_KEPT = 12  # of a sample's answers
_SIGMAS = 1.0
_LEAST_CONFIDENCE = 0.5
_LEAST_TESTED = 0.8  # of the traffic; images of the other classes may get any answer


@dataclass(frozen=True)
class Tree:
    """The labels, and after them their parents."""

    labels: Sequence[str]

    @cached_property
    def names(self) -> list[str]:
        return [*self.labels, *dict.fromkeys(each for path in self._paths for each in path)]

    @cached_property
    def levels(self) -> Tensor:
        """[C, L] each label's own place among `names`, then its parent's, and so on; −1 beyond the top."""
        places, depth = {name: at for at, name in enumerate(self.names)}, max(map(len, self._paths), default=0)
        rows = [[at, *map(places.get, path), *[-1] * (depth - len(path))] for at, path in enumerate(self._paths)]
        return torch.tensor(rows, dtype=torch.int64).view(len(rows), depth + 1)

    @cached_property
    def members(self) -> Tensor:
        """[C, parents] whether a class lies under each parent, or has its name."""
        count = len(self.labels)
        members, places = torch.zeros(count, len(self.names) - count), {name: at for at, name in enumerate(self.names)}
        for at, (label, path) in enumerate(zip(self.labels, self._paths, strict=True)):
            members[at, [places[each] - count for each in (label, *path) if places[each] >= count]] = 1
        return members

    @cached_property
    def _paths(self) -> list[list[str]]:
        parts = (label.split(SEPARATOR) for label in self.labels)
        return [[SEPARATOR.join(each[:end]) for end in range(len(each) - 1, 0, -1)] for each in parts]


@dataclass(frozen=True)
class Thresholds:
    least: Tensor  # [C, L] the confidence that a sure answer needs, at each level of `Tree.levels`
    coverage: float  # the share of images that get one


@dataclass(frozen=True)
class Precision:
    class_ids: Tensor  # [K] the samples' own
    answers: Tensor  # [K, k] class ids, the likeliest first
    confidences: Tensor  # [K, k]
    weights: Tensor  # [K] they sum to the samples' effective number
    tested: Tensor  # the ids of the classes that could be judged

    @classmethod
    def of(cls, logits: Tensor, columns: Tensor, weights: Tensor, class_ids: Tensor, tested: Tensor) -> "Precision":
        confidences, answers = logits.softmax(1).topk(min(_KEPT, len(class_ids)))
        return cls(class_ids[columns], class_ids[answers].int(), confidences, weights, tested.unique())

    def thresholds(self, target: float, tree: Tree, class_ids: Tensor, shares: Tensor) -> Thresholds:
        """`shares` [C] are of the traffic. Each level is judged on the samples that the levels below left over."""
        least, tested = torch.full(tree.levels.shape, math.inf), torch.isin(class_ids, self.tested)
        if shares[tested].sum() < _LEAST_TESTED:
            return Thresholds(least, 0.0)
        columns = grown(class_ids[:0], int(class_ids.max()) + 1).index_copy(0, class_ids, torch.arange(len(class_ids)))
        own, answers, is_open = columns[self.class_ids], columns[self.answers], self.weights > 0
        for level, names in enumerate(tree.levels[answers[:, 0]].T):
            rows = (is_open & (names >= 0)).nonzero()[:, 0]
            confidences, right = self.confidences[rows, 0], (answers[rows, 0] == own[rows]).float()
            if level:
                parents = names[rows] - len(class_ids)
                confidences = (self.confidences[rows] * tree.members[answers[rows], parents[:, None]]).sum(1)
                right = tree.members[own[rows], parents]
            least[tested & (tree.levels[:, level] >= 0), level] = found = _least(
                confidences, right, self.weights[rows], target
            )
            is_open[rows[confidences >= found]] = False
        return Thresholds(least, float(self.weights[~is_open].sum() / self.weights.sum()))


def _least(confidences: Tensor, right: Tensor, weights: Tensor, target: float) -> float:
    """The lowest confidence above which Wilson's lower bound on the share that is right reaches the target."""
    confidences, order = confidences.sort(descending=True, stable=True)
    counts, hits, doubt = weights[order].cumsum(0), (weights * right)[order].cumsum(0), _SIGMAS**2
    spread = _SIGMAS * (hits * (1 - hits / counts).clamp_min(0) + doubt / 4).sqrt()
    is_last = confidences > torch.cat([confidences[1:], torch.zeros(1)])  # equals stand or fall together
    meets = (hits + doubt / 2 - spread) / (counts + doubt) >= target
    if not len(enough := (meets & is_last & (confidences >= _LEAST_CONFIDENCE)).nonzero()[:, 0]):
        return math.inf
    least = float(confidences[enough[-1]])
    return min(least, target) if enough[-1] == len(order) - 1 else least  # no sample speaks against a lower one
