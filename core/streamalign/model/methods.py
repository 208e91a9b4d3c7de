"""The three methods. All keep the memory, which gives novelty and drift; they differ in what they add to it."""

from dataclasses import replace

from torch import Tensor

from streamalign.adaptation import guard
from streamalign.adaptation.records import Sample, Weighting
from streamalign.adaptation.trainer import Trainer
from streamalign.encoder.encoded import Encoded, digests
from streamalign.inspection.inspection import Inspection
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.solver import Solver
from streamalign.model.solution import Mix
from streamalign.model.state import State


class Method:
    """`memory`: no gradients."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.backbone, self.config = trainer, trainer.backbone, trainer.config
        self._solver = Solver(trainer.prior)

    def encode(self, images: Tensor | Encoded) -> Encoded:
        if isinstance(images, Encoded):
            return images
        hidden = self.backbone.hidden(images)
        return Encoded(hidden, self.backbone.features(hidden).cpu(), digests(images))

    def memory(self, state: State) -> Memory:
        return self._solver.memory(state.ledger, self.config.changed(state.settings))

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        """Learn a batch that the ledger already has."""
        return state

    def revise(self, state: State) -> State:
        """Catch up after samples or classes were taken away."""
        return state

    def mix(self, state: State, memory: Memory) -> Mix | None:
        return None

    def inspection(self, state: State, memory: Memory) -> Inspection | None:
        return None


class StreamAlign(Method):
    """`streamalign`: the adapted view alone, as it stands."""

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        return self.train(state, _samples(page, encoded))

    def train(self, state: State, samples: list[Sample]) -> State:
        adaptation, waiting, rehearsed = self.trainer.train(state.adaptation, state.waiting, state.rehearsed, samples)
        return replace(state, adaptation=adaptation, waiting=waiting, rehearsed=rehearsed)

    def mix(self, state: State, memory: Memory) -> Mix | None:
        head = self.trainer.head(state.adaptation, state.ledger.total, memory.class_ids)
        return Mix(Weighting(0.0, adapted=1.0), self.trainer.adapter_weights(state.adaptation), head)


class Guarded(StreamAlign):
    """`guarded`: the current memory, mixed with the last audited adapter and a vote of neighbours."""

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        samples, seen = _samples(page, encoded), state.ledger.total.seen
        held, released = guard.hold_out(state.held_out, samples, seen, self.config.held_out)
        state = self.train(replace(state, held_out=held), released)
        return self.revise(state) if guard.audit_is_due(state.audit, state.serial, self.config.audit_every) else state

    def revise(self, state: State) -> State:
        adapter, memory = self.trainer.adapter_weights(state.adaptation), self.memory(state)
        return replace(
            state, audit=guard.audit(state.held_out, adapter, state.ledger, memory, self.trainer, state.serial)
        )

    def mix(self, state: State, memory: Memory) -> Mix | None:
        if not (audit := state.audit) or not audit.weights.neighbours or not guard.can_vouch(memory):
            return None
        head = audit.carry.head(state.ledger.total, memory.class_ids) if audit.carry else None
        return Mix(
            audit.weights,
            audit.adapter,
            head,
            self._solver.neighbours(state.ledger, self.config.changed(state.settings)),
        )


def _samples(page: Page, encoded: Encoded) -> list[Sample]:
    """Cloned, or one kept row would keep its whole batch alive."""
    tensors = ([row.clone() for row in batch] for batch in (encoded.hidden, encoded.features))
    return [*map(Sample, page.serials.tolist(), page.class_ids.tolist(), page.keys.tolist(), *tensors)]


METHODS = {"memory": Method, "streamalign": StreamAlign, "guarded": Guarded}
