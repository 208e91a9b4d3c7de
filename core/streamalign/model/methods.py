"""A model is a list of views. The first is the memory, and the guard gives each other the weight that it earns."""

import contextvars
import threading
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from streamalign.adaptation import guard, resting
from streamalign.adaptation.records import Audit
from streamalign.adaptation.trainer import Trainer
from streamalign.encoder.encoded import Encoded, digests
from streamalign.encoder.pacing import auditor
from streamalign.errors import InputError
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.solver import Solver
from streamalign.model.solution import Solution
from streamalign.model.state import State
from streamalign.views.adapted import AdaptedView
from streamalign.views.memory import MemoryView
from streamalign.views.neighbours import NeighboursView
from streamalign.views.patches import PatchesView
from streamalign.views.view import View

VIEWS: dict[str, tuple[type[View], ...]] = {
    "memory": (MemoryView,),
    "streamalign": (MemoryView, AdaptedView),
    "guarded": (MemoryView, AdaptedView, NeighboursView),
    "inspection": (MemoryView, PatchesView),
}


class Method:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.backbone, self.config = trainer, trainer.backbone, trainer.config
        self.name = "inspection" if self.config.good else self.config.method
        self._solver = Solver(trainer.prior)
        self.solving = threading.RLock()  # the solver and the views remember their last work
        self.views = {kind.name: kind(trainer, self._solver) for kind in VIEWS[self.name]}

    def encode(self, images: Tensor | Encoded, hashed: Callable[[], Tensor] | None = None) -> Encoded:
        """`hashed` gives the images' digests, if the caller may have them already."""
        needs_patches = PatchesView.name in self.views
        if not isinstance(images, Encoded):
            found = self.backbone.frozen(images, needs_patches)
            found["digests"] = hashed() if hashed else digests(images)  # while a GPU works
            return Encoded(**found | {"features": found["features"].cpu()})
        if needs_patches and images.patches is None:
            raise InputError("these images were encoded without their patches; use an inspection model's `encode`")
        return images

    def memory(self, state: State) -> Memory:
        return self._solver.memory(state.ledger, self.config.changed(state.settings))

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        """Learn a batch that the ledger already has."""
        for view in self.views.values():
            state = view.learn(state, page, encoded)
        is_due = self.name == "guarded" and guard.audit_is_due(state.audit, state.serial, self.config.audit_every)
        return self._audited(state.finished()) if is_due else state

    def _audited(self, state: State) -> State:
        """No update reads an audit until the next is due, so where it runs changes no result."""
        if not state.audit:
            with self.solving:
                return self.revise(state)
        begun = replace(state.audit, serial=state.serial)
        state = replace(state, audit=begun, misses=resting.misses(state.misses, state.audit, self.config))

        def audit() -> Audit:
            with self.solving:
                return self.revise(state).audit or begun

        if thread := auditor.get():
            return replace(state, auditing=thread.submit(contextvars.copy_context().run, audit))
        return replace(state, audit=audit())

    def revise(self, state: State) -> State:
        """Weigh the views again, as is due after samples or classes were taken away."""
        if self.name != "guarded":
            return state
        if not (trial := guard.Trial.of(state.held_out, state.ledger, self.memory(state), self.trainer.prior)):
            return replace(state, audit=None)
        scores = {name: each for name, view in self.views.items() if (each := view.left_out(state, trial)) is not None}
        state = replace(state, audit=guard.audit(trial, scores, state.ledger, state.serial))
        for view in self.views.values():
            state = view.audited(state, trial)
        return state

    def solve(self, state: State) -> Solution:
        memory = self.memory(state)
        weights = dict.fromkeys(("memory", "adapted", "neighbours"), 0.0) | self._weights(state, memory)
        views = {name: view.solve(state, memory) for name, view in self.views.items() if weights.get(name)}
        patches = self.views.get(PatchesView.name)
        inspection = patches.inspection(state, memory) if isinstance(patches, PatchesView) else None
        return Solution(
            state.version, state.classes, memory, weights, views, state.settings, state.ledger.pages, inspection
        )

    def _weights(self, state: State, memory: Memory) -> dict[str, float]:
        if self.name == "streamalign" and len(memory.seen):
            return {AdaptedView.name: 1.0}
        return guard.weights(state.audit, memory)
