"""The adapted view: the encoder's last blocks with an adapter, which StreamAlign's gradient steps train.

Under the guard it answers with the adapter of the last audit, and with the memory carried into it as its head. Alone,
it answers with the adapter and the head as they stand.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from streamalign import storage
from streamalign.adaptation import adapters, guard, resting
from streamalign.adaptation.carry import SCALE, Carry, Head, head_scores
from streamalign.adaptation.records import Sample
from streamalign.adaptation.trial import Trial
from streamalign.config import LearningConfig
from streamalign.encoder import hardware
from streamalign.encoder.encoded import Encoded
from streamalign.memory.copies import Likeness
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.model.solution import ADAPTER, Solution, Tensors, tensors_of
from streamalign.model.state import State
from streamalign.tensors import copies, grown, keep
from streamalign.views.view import Inputs, Part, Room, Scores, View

_FEWEST_HELD, _LOOKED_BACK = 20, 1000


class AdaptedView(View):
    name = "adapted"

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        held, samples = state.held_out, _samples(page, encoded)
        if self.config.method == "guarded":
            copied = self._copied(state, page) if self.config.near_copies else set()
            samples = [each for each in samples if each.serial not in copied]
            seen = None if len(samples) < len(page) else state.ledger.total.seen
            held, samples = guard.hold_out(held, samples, seen, self.config.held_out)
        if resting.rests(state.misses, self.config):
            return replace(state, held_out=held)
        adaptation, waiting, rehearsed = self.trainer.train(state.adaptation, state.waiting, state.rehearsed, samples)
        return replace(state, adaptation=adaptation, waiting=waiting, rehearsed=rehearsed, held_out=held)

    def _copied(self, state: State, page: Page) -> set[int]:
        """The serials of near-copies of earlier samples. Trained on, they would give a held-out sample away."""
        ledger = state.ledger
        is_here = torch.from_numpy(np.bincount(page.class_ids.numpy(), minlength=len(ledger.total.seen)) > 0)
        rows = ledger.latest(len(page) + _LOOKED_BACK, is_here[ledger.column(lambda each: each.class_ids)])
        absent = (ledger.total.seen > 0) & ~is_here
        likeness = Likeness(rows.features, rows.colours, rows.class_ids, self.trainer.cpu_prior.spread)
        fresh = (rows.serials >= page.serials[0]).nonzero()[:, 0]
        return set(rows.serials[likeness.copied(fresh, ledger.total.means[absent].float())].tolist())

    def left_out(self, state: State, trial: Trial) -> Tensor | None:
        if (count := len(trial.held_out)) < _FEWEST_HELD:
            return None
        frozen, ids = trial.features[:count], trial.class_ids[:count]
        adapter = self.trainer.adapter.freeze(self.trainer.adapter_weights(state.adaptation))
        hidden = self.trainer.hidden(trial.held_out)
        adapted = trial.notes[self.name] = self.backbone.infer(adapter, hidden, frozen).cpu()
        scores = torch.empty(count, len(trial.memory.class_ids))
        for fold in trial.folds:
            if (out := fold.rows[:count]).all():
                return None
            carry = Carry.fit(frozen[~out], adapted[~out], ids[~out], fold.statistics, self.trainer.prior)
            head = carry.head(fold.statistics, trial.memory.class_ids)
            scores[out] = SCALE * fold.restored(head(adapted[out]) / SCALE)
        return scores

    def audited(self, state: State, trial: Trial) -> State:
        if not state.audit or not state.audit.weights.get(self.name):
            return state
        adapted = trial.notes[self.name]
        frozen, ids = trial.features[: len(adapted)], trial.class_ids[: len(adapted)]
        carry = Carry.fit(frozen, adapted, ids, state.ledger.total, self.trainer.prior)
        audit = replace(state.audit, adapter=self.trainer.adapter_weights(state.adaptation), carry=carry)
        return replace(state, audit=audit)

    def solve(self, state: State, memory: Memory) -> Tensors:
        if state.audit and state.audit.carry:
            adapter, head = state.audit.adapter, state.audit.carry.head(state.ledger.total, memory.class_ids)
        else:
            adapter = self.trainer.adapter_weights(state.adaptation)
            head = self.trainer.head(state.adaptation, state.ledger.total, memory.class_ids)
        return tensors_of(head) | {ADAPTER + name: value for name, value in adapter.items()}

    def part(self, solution: Solution, config: LearningConfig, room: Room) -> Part | None:
        if not (solved := solution.views.get(self.name)):
            return None
        head = Head(**{name: value for name, value in solved.items() if not name.startswith(ADAPTER)})
        weights = {name.removeprefix(ADAPTER): value for name, value in solved.items() if name.startswith(ADAPTER)}
        tail = self.trainer.adapter.freeze(storage.to_device(weights, self.backbone.device))
        return _Adapted(tail, head, room(len(solution.labels)), self.backbone.bf16)


class _Adapted(Part):
    runs_tail = True

    def __init__(self, tail: adapters.View, head: Head, classes: int, bf16: bool) -> None:
        super().__init__()
        self.tail, self.bf16 = tail, bf16
        self.matrix, self.offset, self.rows = head.matrix, head.offset, grown(head.rows, classes)
        self.bias = None if head.bias is None else grown(head.bias, classes)
        keep(self)

    def forward(self, inputs: Inputs, logits: Tensor) -> Scores:
        with hardware.autocast(self.matrix.device, self.bf16):
            adapted = self.tail(inputs.hidden, inputs.features)
        return {"logits": head_scores(adapted, self.matrix, self.offset, self.rows, self.bias)}


def _samples(page: Page, encoded: Encoded) -> list[Sample]:
    """Cloned, or one kept row would keep its whole batch alive."""
    tensors = (copies(batch) for batch in (encoded.hidden, encoded.features, page.colours))
    return [*map(Sample, page.serials.tolist(), page.class_ids.tolist(), page.keys.tolist(), *tensors)]
