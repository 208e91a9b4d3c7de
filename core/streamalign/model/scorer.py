"""The one scorer, from the trunk's output to scores. Serving, CUDA graphs, `eval` and ONNX all run it.

logits = log class prior + Σ weight · a view's scores. N images, C classes, d features.
"""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from streamalign.config import LearningConfig
from streamalign.encoder import hardware
from streamalign.encoder.run import Backbone
from streamalign.model.solution import Solution
from streamalign.model.sure import Sure
from streamalign.tensors import NEVER, grown, keep
from streamalign.views.view import Inputs, Part, View

# "probabilities" [N, C], "novelty" [N] and the frozen "features" [N, d]. A classifier adds "sure_label" [N], a place
# among its tree's names or −1. An inspection model that has a good image adds "defect_score" [N] and "heatmap"
# [N, rows, columns].
Scores = dict[str, Tensor]


def joined(parts: Sequence[Scores]) -> Scores:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


class Scorer(nn.Module):
    """`padded` fills each buffer to a power of two, so that later solutions have the same shapes and fit one graph."""

    def __init__(
        self,
        solution: Solution,
        backbone: Backbone,
        views: Iterable[View],
        config: LearningConfig,
        padded: bool = False,
    ) -> None:
        super().__init__()
        memory, self._padded = solution.memory, padded
        parts = {view.name: part for view in views if (part := view.part(solution, config, self.room)) is not None}
        self.parts, self.tail, self.bf16 = nn.ModuleDict(parts), backbone.typed_tail, backbone.bf16
        self.runs_tail = any(part.runs_tail for part in parts.values())
        self.needs_patches = any(part.needs_patches for part in parts.values())
        self.decides = any(part.decides for part in parts.values())
        self.needs_colours = any(part.needs_colours for part in parts.values())
        self.sure = None if solution.inspection else Sure(solution, config, self.room)
        self.weights = torch.tensor([solution.weights.get(name, 0.0) for name in parts])
        self.log_prior = grown(memory.log_prior, self.room(len(solution.labels)), NEVER)
        self.centre, self.basis = memory.plda.centre, memory.plda.basis
        keep(self)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The fields of `Encoded` that it reads."""
        return ("hidden", "features", *["patches"] * self.needs_patches, *["colours"] * self.needs_colours)

    def named_call(self, *batches: Tensor) -> Scores:
        """`forward` for batches in the order of `inputs`."""
        scores: Scores = self(**dict(zip(self.inputs, batches, strict=True)))
        return scores

    def room(self, count: int) -> int:
        """With padding there is always a spare row."""
        return max(64, 1 << count.bit_length()) if self._padded else count

    def probabilities(self, hidden: Tensor, features: Tensor, colours: Tensor | None) -> Tensor:
        """Without novelty and sure labels, for views that need no tail or patches, and of which none decides."""
        inputs, logits = (
            Inputs(hidden, features, (features - self.centre) @ self.basis, None, colours, {}),
            self.log_prior,
        )
        for weight, part in zip(self.weights, self.parts.values(), strict=True):
            logits = torch.addcmul(logits, weight, cast(Part, part).logits(inputs, logits))
        return logits.softmax(1)

    def forward(
        self,
        hidden: Tensor,
        features: Tensor | None = None,
        patches: Tensor | None = None,
        colours: Tensor | None = None,
    ) -> Scores:
        """Give the frozen `features` if they are at hand."""
        with hardware.autocast(self.basis.device, self.bf16):
            frozen: Tensor = self.tail(hidden) if features is None else features
        scores, logits = {"features": frozen}, self.log_prior
        inputs = Inputs(hidden, frozen, (frozen - self.centre) @ self.basis, patches, colours, scores)
        for index, part in enumerate(self.parts.values()):
            scores |= part(inputs, logits)
            if "logits" in scores:
                logits = logits + self.weights[index] * scores.pop("logits")
        scores = scores if self.decides else {"probabilities": logits.softmax(1), **scores}
        return scores | ({"sure_label": self.sure(scores["probabilities"], scores["novelty"])} if self.sure else {})
