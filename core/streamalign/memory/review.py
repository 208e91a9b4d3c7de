"""Which unlabeled images are most worth a label, and which are alike enough to get one together. N images."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.encoder.colours import HUES
from streamalign.memory.plda import Plda

MOST_LEARNED = 4000
_MOST_CANDIDATES, _LEAST_DOUBT = 3000, 0.02
_NEIGHBOURS = 10  # a label says something of about so many
_COLOUR_SHARE = 0.3
# The mean cosine distance at which two groups stay apart, by the usual distance to the nearest image.
_GROUP_REACH, _GROUP_DISTANCES = 2.5, (0.25, 0.5)
_MOST_RISK = 0.25  # for any two images of a group: their distance, times the chance that an answer is wrong


@dataclass(frozen=True)
class Pool:
    """The most doubtful of some images, as directions of unit length."""

    rows: Tensor  # [N] their places among those images
    points: Tensor
    doubt: Tensor  # [N]
    answers: Tensor  # [N] columns; −1 for an unknown image
    confidences: Tensor  # [N]
    learned: Tensor  # samples that have a label, as the same directions

    @classmethod
    def of(
        cls, plda: Plda, scores: dict[str, Tensor], unknown: Tensor, learned: Tensor, colours: Tensor | None
    ) -> "Pool":
        """`learned` are features. `colours` are those of the images and then of the learned samples, if they count."""
        best = functional.pad(scores["probabilities"], (0, 1)).topk(2)
        doubt = torch.maximum(1 - best.values[:, 0] + best.values[:, 1], scores["novelty"] ** 4) + _LEAST_DOUBT
        # Directions in which classes differ count; those that vary only within a class do not.
        points = _directions(
            plda.project(torch.cat([scores["features"], learned])) * (plda.psi / (1 + plda.psi)).sqrt()
        )
        if colours is not None:
            hues = _directions(colours[:, HUES].float())
            points = torch.cat([points * (1 - _COLOUR_SHARE) ** 0.5, hues * _COLOUR_SHARE**0.5], dim=1)
        rows = doubt.argsort(descending=True, stable=True)[:_MOST_CANDIDATES]
        answers, confidences = best.indices[:, 0].masked_fill(unknown, -1), best.values[:, 0].masked_fill(unknown, 0)
        return cls(rows, points[rows], doubt[rows], answers[rows], confidences[rows], points[len(doubt) :])

    def order(self) -> Iterator[int]:
        """Each next image is the one that lies near the most doubt which no label is near yet."""
        width = self._to_neighbour(_NEIGHBOURS).clamp_min(1e-3)
        near, covered = (-self._distances / width).exp(), torch.zeros(len(self.rows))
        if len(self.learned):
            covered = (((self.points @ self.learned.T).amax(1) - 1) / width).exp()
        gains = [(-gain, at) for at, gain in enumerate(((near - covered).clamp_min_(0) @ self.doubt).tolist())]
        heapq.heapify(gains)
        while gains:  # a gain only falls, so most need not be computed again
            at = heapq.heappop(gains)[1]
            gain = float((near[at] - covered).clamp_min_(0) @ self.doubt)
            if gains and gain < -gains[0][0]:
                heapq.heappush(gains, (-gain, at))
            else:
                covered = torch.maximum(covered, near[at])
                yield int(self.rows[at])

    def groups(self) -> Iterator[list[int]]:
        """Images that one label is likely to fit, the most typical first. The groups follow `order`.

        They look alike and get one answer. The less sure that is, the more alike they must be.
        """
        numbers, shown = dict(zip(self.rows.tolist(), self._numbers.tolist(), strict=True)), set[int]()
        for number in (numbers[row] for row in self.order()):
            if number not in shown:
                shown.add(number)
                points = self.points[members := self._numbers == number]
                yield self.rows[members][(points @ points.mean(0)).argsort(descending=True, stable=True)].tolist()

    @property
    def group_count(self) -> int:
        return len(self._numbers.unique())

    @cached_property
    def _numbers(self) -> Tensor:
        if len(self.rows) < 2:
            return self.rows
        from scipy.cluster import hierarchy  # slow to import, and a server may never need it
        from scipy.spatial.distance import squareform

        def cut(distances: Tensor, method: str, height: float) -> Tensor:
            tree = hierarchy.linkage(squareform(distances.numpy(), checks=False), method)
            return torch.from_numpy(hierarchy.fcluster(tree, height, "distance")).long()

        reach = float((_GROUP_REACH * self._to_neighbour(1)).clamp(*_GROUP_DISTANCES))
        alike = cut(self._distances, "average", reach) + (self.answers + 1) * (len(self.rows) + 1)
        risks = self._distances * (1 - torch.minimum(self.confidences[:, None], self.confidences)).clamp_min(0)
        return cut(risks.masked_fill_(alike[:, None] != alike, 2 * _MOST_RISK), "complete", _MOST_RISK)

    @cached_property
    def _distances(self) -> Tensor:
        return (1 - self.points @ self.points.T).clamp_min_(0)

    def _to_neighbour(self, rank: int) -> Tensor:
        return self._distances.topk(min(rank + 1, len(self.rows)), largest=False).values[:, -1].median()


def _directions(values: Tensor) -> Tensor:
    return functional.normalize(values - values.mean(0))
