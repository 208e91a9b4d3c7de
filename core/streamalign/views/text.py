"""The text view: how well each class's name fits an image.

Among classes with photos it is one more view, whose weight falls as the photos take over. The other views know nothing
of a class that has only a name. So the names share the probability between the two kinds of class, and move it toward
those with photos if the image looks familiar. N images, C columns.
"""

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.adaptation.trial import Trial
from streamalign.config import LearningConfig
from streamalign.memory.solved import Memory
from streamalign.model.solution import Solution, Tensors
from streamalign.model.state import State
from streamalign.tensors import NEVER, grown, keep
from streamalign.views.view import Inputs, Part, Room, Scores, View

_SHARPNESS = 100.0
_WORST_GAP, _UNNAMED_GAP = -12.0, -2.0  # behind the best name: a name may mean nothing, as an article number does
_FAMILIAR_ODDS, _STRANGE_ODDS = 1.0, -3.0  # log odds for the classes with photos, at a novelty of 0 and of 1
_USUAL_COSINE, _COSINE_SPREAD = 0.1, 0.015  # of an image to its own name
_HALVED_AT_PHOTOS, _HALVED_AT_JUDGED = 8, 50


class TextView(View):
    name = "text"
    usual_weight = 0.5

    def unearned_weight(self, state: State) -> float:
        if not state.names:
            return 0.0
        seen = state.ledger.total.seen
        photos, judged = float(seen.sum() / (seen > 0).sum().clamp_min(1)), state.audit.samples if state.audit else 0
        return self.usual_weight / (1 + max(photos / _HALVED_AT_PHOTOS, judged / _HALVED_AT_JUDGED))

    def left_out(self, state: State, trial: Trial) -> Tensor | None:
        if not state.names:
            return None
        vectors = self.solve(state, trial.memory)["vectors"]
        return _gaps(_cosines(trial.features, vectors), vectors.any(1))[:, : len(trial.memory.seen)]

    def classes(self, state: State, memory: Memory) -> tuple[int, ...]:
        return tuple(sorted({each.class_id for each in state.names} - set(memory.class_ids.tolist())))

    def solve(self, state: State, memory: Memory) -> Tensors:
        known, none = {each.class_id: each.vector for each in state.names}, torch.zeros(self.backbone.width)
        rows = (known.get(id_) for id_ in (*memory.class_ids.tolist(), *self.classes(state, memory)))
        return {"vectors": torch.stack([none if each is None else each for each in rows])}

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        return _Names(solution, room(len(solution.labels))) if solution.views.get(self.name) else None


class _Names(Part):
    def __init__(self, solution: Solution, classes: int) -> None:
        super().__init__()
        self.vectors, self.decides = grown(solution.views["text"]["vectors"], classes), bool(solution.named)
        self.has_name, self.has_photos = self.vectors.any(1), grown(solution.seen > 0, classes)
        self.weight = torch.tensor(solution.weights["text"])
        keep(self)

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        cosines = _cosines(inputs.features, self.vectors)
        gaps, name_only = _gaps(cosines, self.has_name), self.has_name & ~self.has_photos
        if not self.decides:
            return {"logits": gaps}
        novelty = inputs.earlier["novelty"][:, None]
        among = torch.where(self.has_photos, logits + self.weight * gaps, NEVER).log_softmax(1)
        together = torch.where(self.has_photos, gaps, NEVER).amax(1, keepdim=True)
        together = together + _FAMILIAR_ODDS + (_STRANGE_ODDS - _FAMILIAR_ODDS) * novelty**4
        probabilities = torch.where(self.has_photos, among + together, torch.where(name_only, gaps, NEVER)).softmax(1)
        best = probabilities.argmax(1, keepdim=True)
        unlike = ((_USUAL_COSINE - cosines.gather(1, best)) / _COSINE_SPREAD).sigmoid()
        return {"probabilities": probabilities, "novelty": torch.where(name_only[best], unlike, novelty)[:, 0]}


def _cosines(features: Tensor, vectors: Tensor) -> Tensor:
    return functional.normalize(features) @ vectors.T


def _gaps(cosines: Tensor, has_name: Tensor) -> Tensor:
    """[N, C] logits, 0 for the best name."""
    best = torch.where(has_name, cosines, -1).amax(1, keepdim=True)
    return torch.where(has_name, (_SHARPNESS * (cosines - best)).clamp_min(_WORST_GAP), _UNNAMED_GAP)
