"""A model is a list of views. The first is the memory, and the guard gives each other the weight that it earns."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.adaptation import guard, resting
from streamalign.adaptation.records import Audit
from streamalign.adaptation.trainer import Trainer
from streamalign.adaptation.trial import Trial
from streamalign.encoder.colours import COLOURS, colours
from streamalign.encoder.encoded import Encoded, digests
from streamalign.encoder.pacing import auditor, paced
from streamalign.errors import InputError
from streamalign.memory.copies import Likeness
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.memory.solver import Solver
from streamalign.model.solution import Solution
from streamalign.model.state import State
from streamalign.views.adapted import AdaptedView
from streamalign.views.colour import ColourView
from streamalign.views.memory import MemoryView
from streamalign.views.neighbours import NeighboursView
from streamalign.views.patches import PatchesView
from streamalign.views.text import TextView
from streamalign.views.view import View

_ROOM_FOR_NAMES = 0.8
VIEWS: dict[str, tuple[type[View], ...]] = {
    "memory": (MemoryView, TextView),
    "streamalign": (MemoryView, AdaptedView, TextView),
    "guarded": (MemoryView, AdaptedView, NeighboursView, ColourView, TextView),
    "inspection": (MemoryView, PatchesView),
}


class Method:
    def __init__(self, trainer: Trainer, reads_text: bool) -> None:
        self.trainer, self.backbone, self.config = trainer, trainer.backbone, trainer.config
        self.name = "inspection" if self.config.good else self.config.method
        self._solver = Solver(trainer.prior)
        self.solving = threading.RLock()  # the solver and the views remember their last work
        kinds = [kind for kind in VIEWS[self.name] if reads_text or kind is not TextView]
        self.views, self.reads_text = {kind.name: kind(trainer, self._solver) for kind in kinds}, TextView in kinds

    def encode(
        self, images: Tensor | Sequence[Tensor] | Encoded, hashed: Callable[[], Tensor] | None = None
    ) -> Encoded:
        """`hashed` gives the images' digests, if the caller may have them already."""
        needs_patches = PatchesView.name in self.views
        if not isinstance(images, Encoded):
            if needs_patches:
                features, grids = self.backbone.inspected(images)
                hues, keys = (
                    torch.cat([colours(each[None]) for each in images]),
                    hashed() if hashed else digests(images),
                )
                return Encoded(features[:, :0], features, keys, grids, hues.cpu())
            found = self.backbone.frozen(images := images if isinstance(images, Tensor) else torch.stack([*images]))
            found["digests"] = hashed() if hashed else digests(images)  # while a GPU works
            both = torch.cat([found["features"], found["colours"].to(found["features"])], dim=1).cpu()  # one wait
            return Encoded(**found | {"features": both[:, :-COLOURS].clone(), "colours": both[:, -COLOURS:].half()})
        if AdaptedView.name in self.views and images.patches is not None:
            raise InputError("an inspection model's encoding has nothing for an adapter; use this model's `encode`")
        if needs_patches and images.patches is None:
            raise InputError("these images were encoded without their patches; use an inspection model's `encode`")
        if images.colours is None:  # made by hand: all images get the same
            return replace(images, colours=torch.zeros(len(images), COLOURS, dtype=torch.float16))
        return images

    def memory(self, state: State) -> Memory:
        return self._solver.memory(state.ledger, self.config.changed(state.settings))

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        """Learn a batch that the ledger already has."""
        for view in self.views.values():
            state = view.learn(state, page, encoded)
        is_due = self.name == "guarded" and guard.audit_is_due(state.audit, state.ledger, state.serial, self.config)
        return self._audited(state.finished()) if is_due else state

    def _audited(self, state: State) -> State:
        """No update reads an audit until the next is due, so where it runs changes no result."""
        if not state.audit:
            return self.revise(state)
        begun = replace(state.audit, serial=state.serial, classes=guard.judgeable(state.ledger))
        state = replace(state, audit=begun, misses=resting.misses(state.misses, state.audit, self.config))

        def audit() -> Audit:
            return self.revise(state).audit or begun

        if thread := auditor.get():
            return replace(state, auditing=thread.submit(contextvars.copy_context().run, audit))
        return replace(state, audit=audit())

    def revise(self, state: State, scenes: Likeness | None = None) -> State:
        """Weigh the views again, as is due after samples or classes were taken away. `scenes` is as for a `Trial`."""
        if self.name != "guarded":
            return state
        with self.solving, paced():  # an earlier version may be in its solve, on another thread
            return self._revised(state, scenes)

    def _revised(self, state: State, scenes: Likeness | None) -> State:
        ledger, prior, by_scene = state.ledger, self.trainer.prior, self.config.near_copies
        trial = guard.judgeable(ledger) and Trial.of(
            state.held_out, ledger, self.memory(state), prior, by_scene, scenes
        )
        if not trial:
            return replace(state, audit=None)
        scores = {name: each for name, view in self.views.items() if (each := view.left_out(state, trial)) is not None}
        usual = {name: view.usual_weight for name, view in self.views.items()}
        if not by_scene:  # the memory's own scale then rests on more samples of the same kind
            usual["memory"] = trial.memory.calibration.scale
        presumed = [name for name, view in self.views.items() if view.is_presumed(trial.memory)]
        state = replace(state, audit=guard.audit(trial, scores, usual, presumed, state.ledger, state.serial))
        for view in self.views.values():
            state = view.audited(state, trial)
        return state

    def solve(self, state: State) -> Solution:
        memory = self.memory(state)
        audit = guard.standing(state.audit, memory, self.config)
        weights = dict.fromkeys(("memory", "adapted", "neighbours"), 0.0) | guard.weights(audit, memory, self.config)
        if self.name == "streamalign" and len(memory.seen):
            weights |= {"memory": 0.0, "adapted": 1.0}
        for name, view in self.views.items():
            if not weights.get(name) and (weight := view.unearned_weight(state)):
                weights[name] = weight
        if not audit and (names := weights.get(TextView.name)):  # the photos have not shown yet that they know better
            share = 1 - _ROOM_FOR_NAMES * names / TextView.usual_weight
            weights |= {name: share * weights[name] for name in ("memory", "colour") if name in weights}
        views = {name: view.solve(state, memory) for name, view in self.views.items() if weights.get(name)}
        patches, own = self.views.get(PatchesView.name), memory.precision
        solution = Solution(
            state.version,
            state.classes,
            memory,
            weights,
            views,
            state.settings,
            state.ledger.pages,
            patches.inspection(state, memory) if isinstance(patches, PatchesView) else None,
            waiting_names=0
            if self.reads_text
            else len({each.class_id for each in state.names} - {*memory.class_ids.tolist()}),
            named=tuple(id_ for view in self.views.values() for id_ in view.classes(state, memory)),
            # The memory's own samples say nothing of another view's answers, nor of new scenes as the guard's do.
            precision=own if self.name == "memory" else None,
            answers=torch.stack([own.class_ids, own.answers[:, 0]], dim=1) if own else None,
        )
        if audit and audit.precision:
            return replace(
                solution,
                precision=audit.precision,
                answers=audit.answers,
                leniency=audit.leniency * self.config.near_copies,
            )
        return solution
