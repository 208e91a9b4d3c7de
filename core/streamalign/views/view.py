"""What every view provides. A new view is a file beside this one, and a place in `model/methods.py`'s list.

N images, C classes, d features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from streamalign.adaptation.trainer import Trainer
from streamalign.adaptation.trial import Trial
from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.solver import Solver
from streamalign.model.solution import Solution, Tensors
from streamalign.model.state import State

Scores = dict[str, Tensor]
Room = Callable[[int], int]  # the rows that a buffer has for so many classes or samples


@dataclass(frozen=True)
class Inputs:
    """What the scorer hands to each view."""

    hidden: Tensor  # the trunk's output
    features: Tensor  # [N, d] the frozen view
    points: Tensor  # [N, d] the same in the memory's basis
    patches: Tensor | None
    colours: Tensor | None
    earlier: Scores  # the outputs of the views before it


class Part(nn.Module):
    """A view's part of the scorer. What it learned is in buffers, and no shape or branch depends on an image."""

    runs_tail = False  # whether it reads `hidden`
    needs_patches = False
    needs_colours = False
    decides = False  # whether it gives the "probabilities" itself

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        """Its own "logits" [N, C], which the scorer weighs, and any other outputs. `logits` are the earlier views'."""
        raise NotImplementedError

    def logits(self, inputs: Inputs, logits: Tensor) -> Tensor:
        """Its own logits alone, if it does not decide."""
        return self.forward(inputs, logits)["logits"]


class View:
    """It keeps what it learns in the state, whose samples a correction edits, so forgetting is solving again."""

    name: ClassVar[str]
    usual_weight: ClassVar[float] = 0.5  # where the guard starts from

    def __init__(self, trainer: Trainer, solver: Solver) -> None:
        self.trainer, self.solver, self.backbone, self.config = trainer, solver, trainer.backbone, trainer.config

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        """Learn a batch that the ledger already has."""
        return state

    def left_out(self, state: State, trial: Trial) -> Tensor | None:
        """Scores [N, C] of the guard's samples, each by a view that lacks its fold. None if the guard has no say.

        It may give the first rows only.
        """
        return None

    def audited(self, state: State, trial: Trial) -> State:
        """Keep what it needs in order to answer as it was judged."""
        return state

    def is_presumed(self, memory: Memory) -> bool:
        """Whether it is in the mix without having to show a gain."""
        return False

    def unearned_weight(self, state: State) -> float:
        """Its weight where the guard gives it none."""
        return 0.0

    def classes(self, state: State, memory: Memory) -> tuple[int, ...]:
        """The ids of classes that it knows and the memory does not."""
        return ()

    def solve(self, state: State, memory: Memory) -> Tensors:
        """What `part` needs. It is asked only of a view that has a weight."""
        return {}

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        """None if it has no say in this solution."""
        raise NotImplementedError
