"""The change that teaches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.encoder.encoded import Encoded, chosen
from streamalign.errors import UpdateError
from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import given_id, given_key, key_of
from streamalign.model.changes import Change, Erase
from streamalign.model.methods import Method
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report, judge
from streamalign.model.state import State
from streamalign.storage import Texts


@dataclass(frozen=True)
class Learn(Change, kind="learn"):
    pixels: Tensor | Sequence[Tensor] | Encoded  # uint8 [H, W, 3] each, as the model frames them, or their encoding
    labels: Sequence[str]  # normalized
    sample_ids: Sequence[str] | None = None  # distinct
    max_classes: int | None = None
    names: Sequence[str] | None = None  # for people to know the images by; "" for none
    time: float = 0.0  # Unix seconds

    def apply(self, state: State, method: Method, before: Predictor | None = None) -> tuple[State, Report]:
        """`before` judges the batch for the report, and has no bearing on the new state."""
        classes = state.classes.including(self.labels, self.max_classes)
        known = state.find(self.sample_ids) if self.sample_ids else {}
        earlier = [known.get(key_of(each)) for each in self.sample_ids or ()]
        skipped = tuple(row for row, id_ in enumerate(earlier) if id_ == classes.ids[self.labels[row]])
        corrected = tuple(row for row, id_ in enumerate(earlier) if id_ is not None and row not in skipped)
        report = Report(state.version + 1, skipped=skipped, corrected=corrected)
        if not (rows := [row for row in range(len(self.labels)) if row not in skipped]):
            return replace(state, version=report.version), report

        labels, encoded = (
            [self.labels[row] for row in rows],
            method.encode(chosen(self.pixels, rows)),
        )
        if not encoded.features.isfinite().all():
            raise UpdateError("the encoder gave non-finite features")
        accuracy, loss, disputed = judge(before, encoded, labels, rows) if before else (None, None, ())
        new, warnings = self._without_corrected(state, report, method)
        new = self._add(new, rows, encoded, method)
        if (step := new.adaptation) and step.steps > (state.adaptation.steps if state.adaptation else 0):
            loss = (step.classification_loss or 0) + method.config.contrastive_weight * (step.contrastive_loss or 0)
        return new, replace(
            report,
            loss=loss,
            accuracy_before=accuracy,
            disputed=disputed,
            new_classes=tuple(label for label in dict.fromkeys(labels) if label not in state.classes.ids),
            warnings=(*state.classes.warnings(labels), *warnings, *_under_two_labels(new, rows)),
        )

    def _without_corrected(self, state: State, report: Report, method: Method) -> tuple[State, tuple[str, ...]]:
        if not (self.sample_ids and report.corrected):
            return state, ()
        erase = Erase(tuple(self.sample_ids[row] for row in report.corrected))
        oldest = int(state.ledger.pages[0].versions[0]) if state.ledger.pages else 0
        correcting = (*(each for each in state.correcting if each >= oldest), report.version)
        new = replace(erase.unaudited(state, method), correcting=correcting)
        return new, erase.warnings(state, new)

    def _add(self, state: State, rows: list[int], encoded: Encoded, method: Method) -> State:
        config, version, count = method.config, state.version + 1, len(rows)
        classes, serials = (
            state.classes.including([self.labels[row] for row in rows]),
            range(state.serial, state.serial + count),
        )
        class_ids = [classes.ids[self.labels[row]] for row in rows]
        ids = [
            self.sample_ids[row] if self.sample_ids else given_id(given_key(version, serial))
            for row, serial in zip(rows, serials, strict=True)
        ]
        keys = [*map(key_of, ids)]
        page = Page(
            serials=torch.tensor(serials),
            versions=torch.full((count,), version),
            class_ids=torch.tensor(class_ids),
            keys=torch.tensor(keys),
            features=encoded.features.clone(),
            ids=Texts(ids),
            names=Texts(self.names[row] if self.names else "" for row in rows),
            times=torch.full((count,), self.time, dtype=torch.float64),
            digests=torch.zeros(count, dtype=torch.int64) if encoded.digests is None else encoded.digests.clone(),
        )
        ledger = state.ledger.added(page, config.class_cap, config.retract_window)
        state = replace(state, version=version, serial=serials.stop, classes=classes, ledger=ledger)
        if self.sample_ids:
            state = replace(
                state, sample_ids=state.sample_ids.added(page.keys, page.class_ids, config.sample_id_window)
            )
        return method.learn(state, page, encoded)


def _under_two_labels(state: State, rows: list[int]) -> list[str]:
    """Warnings about the batch that was just added, whose indexes are `rows`."""
    digests, class_ids = (
        state.ledger.column(lambda page: page.digests),
        state.ledger.column(lambda page: page.class_ids),
    )
    fresh, classes_of = digests[-len(rows) :], dict[int, set[int]]()
    twins = torch.isin(digests, fresh[fresh != 0])
    for digest, id_ in zip(digests[twins].tolist(), class_ids[twins].tolist(), strict=True):
        classes_of.setdefault(digest, set()).add(id_)
    return [
        f"image {row} is learned under the labels {[*map(state.classes.label, sorted(ids))]}; correct the wrong one"
        for row, digest in zip(rows, fresh.tolist(), strict=True)
        if len(ids := classes_of.get(digest, set())) > 1
    ]
