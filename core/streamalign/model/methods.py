"""The three learners. All keep the memory, which gives novelty and drift; they differ in what they add to it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from streamalign.adaptation import guard
from streamalign.adaptation.trainer import Trainer
from streamalign.memory.neighbours import Neighbours
from streamalign.memory.solved import Memory
from streamalign.model.predictor import Mix
from streamalign.model.state import Sample, State, Weighting


class MemoryAlone:
    """`memory`: no gradients."""

    def __init__(self, trainer: Trainer, solve: Callable[[State], Memory]) -> None:
        self.trainer, self.solve = trainer, solve

    def learn(self, state: State, samples: Iterable[Sample], frugal: bool) -> State:
        """Learn samples that the ledger already has."""
        return state

    def revise(self, state: State) -> State:
        """Catch up after samples or classes were taken away."""
        return state

    def serve(self, state: State, memory: Memory) -> Mix | None:
        return None


class StreamAlign(MemoryAlone):
    """`streamalign`: the adapted view alone, as it stands."""

    def learn(self, state: State, samples: Iterable[Sample], frugal: bool) -> State:
        return self.trainer.train(state, list(samples), frugal)

    def serve(self, state: State, memory: Memory) -> Mix | None:
        return Mix(
            Weighting(0.0, adapted=1.0), self.trainer.adapter_weights(state), self.trainer.head(state, memory.class_ids)
        )


class Guarded(MemoryAlone):
    """`guarded`: the current memory, mixed with the last audited adapter and a vote of neighbours."""

    def learn(self, state: State, samples: Iterable[Sample], frugal: bool) -> State:
        state, released = guard.hold_out(state, list(samples), self.trainer.config.held_out)
        state = self.trainer.train(state, released, frugal)
        return self.revise(state) if guard.audit_is_due(state, self.trainer.config.audit_every) else state

    def revise(self, state: State) -> State:
        return replace(state, audit=guard.audit(state, self.solve(state), self.trainer))

    def serve(self, state: State, memory: Memory) -> Mix | None:
        if not (audit := state.audit) or not audit.weights.neighbours or not guard.can_vouch(memory):
            return None
        head = audit.carry.head(state.ledger.total, memory.class_ids) if audit.carry else None
        return Mix(audit.weights, audit.adapter, head, Neighbours.of(state.ledger, memory.plda, memory.class_ids))


METHODS = {"memory": MemoryAlone, "streamalign": StreamAlign, "guarded": Guarded}
