"""The adapted view: the encoder's last blocks with an adapter, which StreamAlign's gradient steps train.

Under the guard it answers with the adapter of the last audit, and with the memory carried into it as its head. Alone,
it answers with the adapter and the head as they stand.
"""

from dataclasses import replace

from torch import Tensor

from streamalign import storage
from streamalign.adaptation import adapters, guard, resting
from streamalign.adaptation.carry import Carry, Head, head_scores
from streamalign.adaptation.guard import Fold, Trial
from streamalign.adaptation.records import Sample
from streamalign.config import LearningConfig
from streamalign.encoder import hardware
from streamalign.encoder.encoded import Encoded
from streamalign.memory.ledger import Page
from streamalign.memory.solved import Memory
from streamalign.model.solution import ADAPTER, Solution, Tensors, tensors_of
from streamalign.model.state import State
from streamalign.tensors import copies, grown, keep
from streamalign.views.view import Inputs, Part, Room, Scores, View


class AdaptedView(View):
    name = "adapted"

    def learn(self, state: State, page: Page, encoded: Encoded) -> State:
        held, samples = state.held_out, _samples(page, encoded)
        if self.config.method == "guarded":
            held, samples = guard.hold_out(held, samples, state.ledger.total.seen, self.config.held_out)
        if resting.rests(state.misses, self.config):
            return replace(state, held_out=held)
        adaptation, waiting, rehearsed = self.trainer.train(state.adaptation, state.waiting, state.rehearsed, samples)
        return replace(state, adaptation=adaptation, waiting=waiting, rehearsed=rehearsed, held_out=held)

    def left_out(self, state: State, trial: Trial) -> Tensor:
        adapter = self.trainer.adapter.freeze(self.trainer.adapter_weights(state.adaptation))
        adapted = self.backbone.infer(adapter, self.trainer.hidden(state.held_out), trial.features).cpu()
        trial.notes[self.name] = adapted

        def scores(fold: Fold) -> Tensor:
            rest = ~fold.rows
            pairs = trial.features[rest], adapted[rest]
            carry = Carry.fit(*pairs, trial.class_ids[rest], fold.statistics, self.trainer.prior)
            return carry.head(fold.statistics, trial.memory.class_ids)(adapted[fold.rows])

        return trial.by_fold(scores)

    def audited(self, state: State, trial: Trial) -> State:
        if not state.audit or not state.audit.weights.get(self.name):
            return state
        pairs = trial.features, trial.notes[self.name]
        carry = Carry.fit(*pairs, trial.class_ids, state.ledger.total, self.trainer.prior)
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
    tensors = (copies(batch) for batch in (encoded.hidden, encoded.features))
    return [*map(Sample, page.serials.tolist(), page.class_ids.tolist(), page.keys.tolist(), *tensors)]
