"""Every change of a model as a function from one state to the next. The server and `Learner` both run this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign import storage
from streamalign.adaptation.trainer import Trainer
from streamalign.bundle import Bundle
from streamalign.config import LearningConfig
from streamalign.encoder.run import Backbone
from streamalign.errors import RefusedError, UpdateError
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Ledger, Page
from streamalign.memory.sample_ids import key_of
from streamalign.memory.solved import Memory
from streamalign.memory.statistics import Statistics
from streamalign.model import changes as edits
from streamalign.model.methods import METHODS
from streamalign.model.predictor import Encoded, Predictor, Snapshot
from streamalign.model.report import Report, judge
from streamalign.model.state import Sample, State

Change = tuple[State, Report]


@dataclass(frozen=True)
class Batch:
    """Pixels [N, H, W, 3] or their encoding, with normalized labels and, if any, distinct sample ids."""

    images: Tensor | Encoded
    labels: Sequence[str]
    sample_ids: Sequence[str] | None = None


class Engine:
    def __init__(self, bundle: Bundle, config: LearningConfig, device: torch.device) -> None:
        self.bundle, self.config = bundle, config
        self.backbone = Backbone(bundle.encoder, config.adapt_blocks, device, config.precision)
        self.trainer = Trainer(self.backbone, bundle.prior, config)
        self._method = METHODS[config.method](self.trainer, self._solve)

    def start(self) -> State:
        empty = Statistics.empty(self.backbone.width)
        return State(Classes(), Ledger(empty, empty))

    def adopt(self, state: State) -> State:
        """Make a state that was read from storage ready to go on."""
        return replace(state, adaptation=storage.to_device(state.adaptation, self.backbone.device))

    def encode(self, images: Tensor | Encoded, frugal: bool = False) -> Encoded:
        if isinstance(images, Encoded):
            return images
        hidden = self.backbone.hidden(images, frugal)
        return Encoded(hidden, self.backbone.features(hidden, frugal).cpu())

    def snapshot(self, state: State) -> Snapshot:
        memory = self._solve(state)
        mix = self._method.serve(state, memory) if len(memory.seen) else None
        return Snapshot(state.version, state.classes, memory, mix)

    def predictor(self, snapshot: Snapshot) -> Predictor:
        return Predictor(snapshot, self.backbone, self.trainer.adapter, self.config)

    def learn(self, state: State, batch: Batch, before: Predictor | None = None, frugal: bool = False) -> Change:
        """`before` judges the batch for the report, and has no bearing on the new state."""
        keys = [key_of(each) for each in batch.sample_ids] if batch.sample_ids else [0] * len(batch.labels)
        known = state.sample_ids.find(keys) if batch.sample_ids else {}
        same = [
            key in known and known[key] == state.classes.ids.get(label)
            for key, label in zip(keys, batch.labels, strict=True)
        ]
        rows = [row for row, skip in enumerate(same) if not skip]
        corrected = tuple(row for row in rows if keys[row] in known)
        report = Report(
            state.version + 1, skipped=tuple(row for row, skip in enumerate(same) if skip), corrected=corrected
        )
        if not rows:
            return replace(state, version=report.version), report

        labels = [batch.labels[row] for row in rows]
        encoded = self.encode(batch.images[rows] if report.skipped else batch.images, frugal)
        if not encoded.features.isfinite().all():
            raise UpdateError("the encoder gave non-finite features")
        accuracy, loss, disputed = judge(before, encoded, labels, rows) if before else (None, None, ())
        new, warnings = self._erase(state, [keys[row] for row in corrected]) if corrected else (state, ())
        if corrected:
            oldest = int(state.ledger.pages[0].versions[0]) if state.ledger.pages else 0
            new = replace(new, correcting=(*(each for each in new.correcting if each >= oldest), report.version))
        new = self._add(new, encoded, labels, [keys[row] for row in rows], frugal)
        if (step := new.adaptation) and step.steps > (state.adaptation.steps if state.adaptation else 0):
            loss = (step.classification_loss or 0) + self.config.contrastive_weight * (step.contrastive_loss or 0)
        return new, replace(
            report,
            loss=loss,
            accuracy_before=accuracy,
            disputed=disputed,
            new_classes=tuple(label for label in dict.fromkeys(labels) if label not in state.classes.ids),
            warnings=(*state.classes.case_warnings(labels), *warnings),
        )

    def rename(self, state: State, label: str, to: str) -> Change:
        return _next(state, edits.rename(state, label, to))

    def merge(self, state: State, label: str, to: str) -> Change:
        return _next(state, self._method.revise(edits.merge(state, label, to, self.config.class_cap)))

    def delete(self, state: State, label: str) -> Change:
        return _next(state, self._method.revise(edits.delete(state, label, self.config.class_cap)))

    def retract(self, state: State, version: int) -> Change:
        return _next(state, self._method.revise(edits.retract(state, version, self.config.class_cap)))

    def erase(self, state: State, sample_ids: Sequence[str]) -> Change:
        keys = [key_of(each) for each in sample_ids]
        known = state.sample_ids.find(keys)
        new, warnings = self._erase(state, keys)
        unknown = [
            f"the sample id {each!r} is not known"
            for each, key in zip(sample_ids, keys, strict=True)
            if key not in known
        ]
        return _next(state, new, (*unknown, *warnings))

    def reset_adapter(self, state: State) -> Change:
        if not state.adaptation:
            raise RefusedError("this model has no trained adapter")
        return _next(state, replace(state, adaptation=None, audit=None))

    def restore(self, state: State, saved: State) -> Change:
        version = state.version + 1
        return replace(self.adopt(saved), version=version, barrier=version), Report(version)

    def _solve(self, state: State) -> Memory:
        return Memory.solve(state.ledger, self.bundle.prior, self.config)

    def _add(self, state: State, encoded: Encoded, labels: list[str], keys: list[int], frugal: bool) -> State:
        classes, count, config = state.classes.including(labels), len(labels), self.config
        ids, serials = [classes.ids[label] for label in labels], range(state.serial, state.serial + count)
        versions = torch.full((count,), state.version + 1)
        page = Page(torch.tensor(serials), versions, torch.tensor(ids), torch.tensor(keys), encoded.features.clone())
        state = replace(
            state,
            version=state.version + 1,
            serial=serials.stop,
            classes=classes,
            ledger=state.ledger.added(page, config.class_cap, config.retract_window),
        )
        if any(keys):
            state = replace(
                state, sample_ids=state.sample_ids.added(page.keys, page.class_ids, config.sample_id_window)
            )
        # Cloned, or one kept row would keep its whole batch alive.
        samples = (
            Sample(serials[row], ids[row], keys[row], encoded.hidden[row].clone(), encoded.features[row].clone())
            for row in range(count)
        )
        return self._method.learn(state, samples, frugal)

    def _erase(self, state: State, keys: list[int]) -> tuple[State, tuple[str, ...]]:
        new = edits.erase(state, keys, self.config.class_cap)
        if too_old := len(state.sample_ids.find(keys)) - (samples_in(state) - samples_in(new)):
            return new, (
                f"{too_old} of these samples left the retract window, so their old evidence stays in the memory",
            )
        return new, ()


def samples_in(state: State) -> int:
    return int(state.ledger.total.seen.sum())


def _next(old: State, new: State, warnings: tuple[str, ...] = ()) -> Change:
    version = old.version + 1
    return replace(new, version=version), Report(version, removed=samples_in(old) - samples_in(new), warnings=warnings)
