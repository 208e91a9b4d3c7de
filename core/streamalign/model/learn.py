"""The change that teaches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.adaptation.records import Sample
from streamalign.encoder.encoded import Encoded
from streamalign.errors import RefusedError, UpdateError
from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import key_of
from streamalign.model.changes import Change, Erase
from streamalign.model.methods import Method
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report, judge
from streamalign.model.state import State


@dataclass(frozen=True)
class Learn(Change, kind="learn"):
    pixels: Tensor | Encoded  # uint8 [N, H, W, 3] at the model's resolution, or their encoding
    labels: Sequence[str]  # normalized
    sample_ids: Sequence[str] | None = None  # distinct
    max_classes: int | None = None

    def apply(self, state: State, method: Method, before: Predictor | None = None) -> tuple[State, Report]:
        """`before` judges the batch for the report, and has no bearing on the new state."""
        classes = state.classes.including(self.labels)
        if self.max_classes and classes is not state.classes and sum(map(bool, classes.labels)) > self.max_classes:
            raise RefusedError(f"this batch would pass max_classes ({self.max_classes:,})")
        keys = [*map(key_of, self.sample_ids)] if self.sample_ids else [0] * len(self.labels)
        known = state.sample_ids.find(keys) if self.sample_ids else {}
        skipped = tuple(row for row, key in enumerate(keys) if known.get(key) == classes.ids[self.labels[row]])
        rows = [row for row in range(len(keys)) if row not in skipped]
        report = Report(state.version + 1, skipped=skipped, corrected=tuple(row for row in rows if keys[row] in known))
        if not rows:
            return replace(state, version=report.version), report

        labels, encoded = (
            [self.labels[row] for row in rows],
            method.encode(self.pixels[rows] if skipped else self.pixels),
        )
        if not encoded.features.isfinite().all():
            raise UpdateError("the encoder gave non-finite features")
        accuracy, loss, disputed = judge(before, encoded, labels, rows) if before else (None, None, ())
        new, warnings = self._without_corrected(state, report, method)
        new = _add(new, encoded, labels, [keys[row] for row in rows], method)
        if (step := new.adaptation) and step.steps > (state.adaptation.steps if state.adaptation else 0):
            loss = (step.classification_loss or 0) + method.config.contrastive_weight * (step.contrastive_loss or 0)
        return new, replace(
            report,
            loss=loss,
            accuracy_before=accuracy,
            disputed=disputed,
            new_classes=tuple(label for label in dict.fromkeys(labels) if label not in state.classes.ids),
            warnings=(*state.classes.case_warnings(labels), *warnings),
        )

    def _without_corrected(self, state: State, report: Report, method: Method) -> tuple[State, tuple[str, ...]]:
        if not (self.sample_ids and report.corrected):
            return state, ()
        erase = Erase(tuple(self.sample_ids[row] for row in report.corrected))
        oldest = int(state.ledger.pages[0].versions[0]) if state.ledger.pages else 0
        correcting = (*(each for each in state.correcting if each >= oldest), report.version)
        new = replace(erase.effect(state, method), correcting=correcting)
        return new, erase.warnings(state, new)


def _add(state: State, encoded: Encoded, labels: list[str], keys: list[int], method: Method) -> State:
    classes, count, config = state.classes.including(labels), len(labels), method.config
    ids, serials = [classes.ids[label] for label in labels], range(state.serial, state.serial + count)
    versions = torch.full((count,), state.version + 1)
    page = Page(torch.tensor(serials), versions, torch.tensor(ids), torch.tensor(keys), encoded.features.clone())
    ledger = state.ledger.added(page, config.class_cap, config.retract_window)
    state = replace(state, version=state.version + 1, serial=serials.stop, classes=classes, ledger=ledger)
    if any(keys):
        state = replace(state, sample_ids=state.sample_ids.added(page.keys, page.class_ids, config.sample_id_window))
    # Cloned, or one kept row would keep its whole batch alive.
    samples = (
        Sample(serials[row], ids[row], keys[row], encoded.hidden[row].clone(), encoded.features[row].clone())
        for row in range(count)
    )
    return method.learn(state, samples)
