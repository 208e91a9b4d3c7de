"""The one scorer, from the trunk's output to scores. Serving, CUDA graphs, `eval` and ONNX all run it.

What was learned is in buffers, and no shape or branch depends on an image. N images, C classes, d features.
"""

import math
from dataclasses import astuple

import torch
from torch import Tensor, nn

from streamalign.adaptation.adapters import View
from streamalign.adaptation.carry import head_scores
from streamalign.encoder import hardware
from streamalign.encoder.run import Backbone
from streamalign.images import Region
from streamalign.inspection.inspector import Inspector
from streamalign.inspection.verdict import agreeing, with_kinds
from streamalign.memory.neighbours import votes
from streamalign.memory.novelty import rank, strangeness
from streamalign.memory.plda import log_densities
from streamalign.model.solution import Solution
from streamalign.tensors import NEVER, grown, keep

# "probabilities" [N, C], "novelty" [N] and the frozen "features" [N, d]. An inspection model that has a good image
# adds "defect_score" [N] and "heatmap" [N, rows, columns].
Scores = dict[str, Tensor]


class Scorer(nn.Module):
    """`roomy` pads each buffer to a power of two, so that later solutions have the same shapes and fit one graph."""

    def __init__(
        self, solution: Solution, backbone: Backbone, view: View | None, region: Region | None, roomy: bool = False
    ) -> None:
        super().__init__()
        memory, mix, self._roomy = solution.memory, solution.mix, roomy
        plda, terms, room = memory.plda, memory.plda.terms, self.room(len(memory.seen))
        self.tail, self.view, self.bf16 = backbone.typed_tail, view, backbone.bf16
        self.weights, self.log_prior = torch.tensor(astuple(solution.weights)), grown(memory.log_prior, room, NEVER)

        def by_class(values: Tensor, fill: float = 0) -> Tensor:
            return torch.cat([grown(values[:-1], room, fill), values[-1:]])  # the class never seen stays last

        self.centre, self.basis, self.means = plda.centre, plda.basis, grown(plda.means, room)
        self.rows, self.weighted, self.offset = (
            by_class(terms.rows),
            by_class(terms.weighted),
            by_class(terms.offset, NEVER),
        )
        self.precision = grown(terms.precision, self.room(len(terms.precision)))
        self.known = grown(memory.calibration.strangeness, self.room(len(memory.calibration.strangeness)), math.inf)
        self.shares = grown(memory.calibration.shares, len(self.known) + 1)
        if mix and mix.head:
            self.head_matrix, self.head_offset, self.head_rows = (
                mix.head.matrix,
                mix.head.offset,
                grown(mix.head.rows, room),
            )
            self.head_bias = None if mix.head.bias is None else grown(mix.head.bias, room)
        self.has_voters = bool(mix and mix.neighbours)
        if mix and mix.neighbours:
            self.voters = grown(
                mix.neighbours.voters().to(backbone.device).float(), self.room(len(mix.neighbours.columns))
            )
            self.voter_columns = grown(mix.neighbours.columns, len(self.voters), room - 1)
            self.voter_counts = self.voter_columns.bincount(minlength=room).clamp_min(1)
        inspection = solution.inspection
        self.inspector, self.decides = None, bool(inspection and inspection.threshold is not None)
        if inspection and inspection.view:
            self.inspector = Inspector(inspection.view, backbone.taps.side, region, self.room)
            self.is_good, self.threshold = grown(inspection.is_good, room), torch.tensor(inspection.threshold or 0.0)
            self.places = grown(inspection.view.places(memory.class_ids), room)
        keep(self)

    def room(self, count: int) -> int:
        """With room there is always a spare row."""
        return max(64, 1 << count.bit_length()) if self._roomy else count

    def forward(self, hidden: Tensor, features: Tensor | None = None, patches: Tensor | None = None) -> Scores:
        """Give the frozen `features` if they are at hand. With an `inspector`, it needs the `patches`."""
        with hardware.autocast(self.basis.device, self.bf16):
            frozen: Tensor = self.tail(hidden) if features is None else features
            adapted = None if self.view is None else self.view(hidden, frozen)
        points = (frozen - self.centre) @ self.basis
        densities = log_densities(points, self.rows, self.precision, self.weighted, self.offset)
        logits = self.weights[0] * densities[:, :-1] + self.log_prior
        if adapted is not None:
            head = head_scores(adapted, self.head_matrix, self.head_offset, self.head_rows, self.head_bias)
            logits = logits + self.weights[1] * head
        if self.has_voters:
            logits = logits + self.weights[2] * votes(points, self.voters, self.voter_columns, self.voter_counts)
        strange = strangeness(densities, points, self.means[densities[:, :-1].argmax(1)])
        scores = {"novelty": rank(strange, self.known, self.shares), "features": frozen}
        if self.inspector is not None:
            scores["defect_score"], scores["heatmap"], kinds = self.inspector(patches, frozen)
        if not self.decides:
            return {"probabilities": logits.softmax(1), **scores}
        logits = with_kinds(logits - self.log_prior, kinds, self.places, self.is_good) + self.log_prior
        return {"probabilities": agreeing(logits, self.is_good, self.threshold - scores["defect_score"]), **scores}
