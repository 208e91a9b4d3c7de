"""The change that teaches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded, chosen, digests
from streamalign.errors import RefusedError, UpdateError
from streamalign.images import Region
from streamalign.inspection.marked import Outline
from streamalign.marks import marks_digest
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Page
from streamalign.memory.sample_ids import Known, among, file_key, given_id, given_key, key_of
from streamalign.memory.sources import KeptImage, Source, sources_of
from streamalign.memory.withheld import released
from streamalign.model.changes import NO_MARKS, Change, Erase
from streamalign.model.matching import Match, matched
from streamalign.model.methods import Method
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report, judge
from streamalign.model.state import State
from streamalign.storage import Texts

Row = tuple[int, int, str, str, float]  # a sample's version, class id, id, name and time


@dataclass(frozen=True)
class Learn(Change, kind="learn"):
    # uint8 [H, W, 3] each, as the model frames them, or their encoding; None in a log, which names the files
    pixels: Tensor | Sequence[Tensor] | Encoded | None
    labels: Sequence[str]  # normalized
    sample_ids: Sequence[str] | None = None  # distinct
    max_classes: int | None = None
    names: Sequence[str] | None = None  # for people to know the images by; "" for none
    time: float = 0.0  # Unix seconds
    files: Sequence[str] | None = None  # the start of each one's SHA-256; "" for none
    again: bool = False  # also what a correction holds against, and a known file once more
    kept: tuple[KeptImage, ...] = ()  # where the images are kept, if they are
    marks: Sequence[str] | None = None  # as `check_marks` gives them; a known sample gets its marks too

    @classmethod
    def of_sources(cls, batch: Sequence[Source], pixels: Sequence[Tensor], classes: Classes) -> "Learn":
        """Samples that came together, to be learned again."""
        labels, ids = [classes.label(each.class_id) for each in batch], [each.id for each in batch]
        names, kept = [each.name for each in batch], tuple(each.image for each in batch)
        return cls(pixels, labels, ids, names=names, time=batch[0].time, kept=kept)

    def apply(self, state: State, method: Method, before: Predictor | None = None) -> tuple[State, Report]:
        """`before` judges the batch for the report, and has no bearing on the new state."""
        assert self.pixels is not None
        if any(self.marks or ()) and not method.config.good:
            raise RefusedError(NO_MARKS)
        classes, matches = state.classes.including(self.labels, self.max_classes), self.matches(state)
        rows = [row for row, each in enumerate(matches) if each.outcome == "learned"]
        replaced = {row: known for row in rows if (known := matches[row].known)}
        report = Report(
            state.version + 1,
            skipped=tuple(row for row, each in enumerate(matches) if each.outcome != "learned"),
            withheld=tuple(row for row, each in enumerate(matches) if each.outcome == "withheld"),
            corrected=tuple(row for row, each in replaced.items() if each.class_id != classes.ids[self.labels[row]]),
            warnings=(*self._warnings(matches, classes), *self._marked_good(classes, method)),
        )
        same = {
            row: each.known.key
            for row, each in enumerate(matches)
            if each.outcome == "skipped" and each.known and each.known.class_id == classes.ids[self.labels[row]]
        }
        new = self._marked(self._refilled(state, matches), same)
        if not rows:
            return replace(new, version=report.version), report

        labels = [self.labels[row] for row in rows]
        encoded = method.encode(chosen(self.pixels, rows), lambda: self._digests[rows])
        if not np.isfinite(encoded.features.numpy()).all():
            raise UpdateError("the encoder gave non-finite features")
        accuracy, loss, disputed = judge(before, encoded, labels, rows) if before else (None, None, ())
        new, warnings = _without(new, [*replaced.values()], method)
        new = self._add(new, {row: matches[row] for row in rows}, encoded, method)
        if (step := new.adaptation) and step.steps > (state.adaptation.steps if state.adaptation else 0):
            loss = (step.classification_loss or 0) + method.config.contrastive_weight * (step.contrastive_loss or 0)
        return new, replace(
            report,
            loss=loss,
            accuracy_before=accuracy,
            disputed=disputed,
            new_classes=tuple(label for label in dict.fromkeys(labels) if label not in state.classes.ids),
            warnings=(*state.classes.warnings(labels), *report.warnings, *warnings, *_under_two_labels(new, rows)),
        )

    def matches(self, state: State) -> list[Match]:
        return matched(state, self.labels, self.sample_ids, self.files, self.again, lambda: self._digests)

    @cached_property
    def _digests(self) -> Tensor:
        """Empty where they are not known."""
        found = (
            self.pixels.digests
            if isinstance(self.pixels, Encoded)
            else digests(() if self.pixels is None else self.pixels)
        )
        return torch.zeros(0, dtype=torch.int64) if found is None else found

    def takes_back(self, state: State) -> list[int]:
        return [each.known.key for each in self.matches(state) if each.known and each.outcome == "learned"]

    def _warnings(self, matches: list[Match], classes: Classes) -> tuple[str, ...]:
        first: dict[int, int] = {}
        texts = [
            f"image {row} is the same file as image {twin}, whose label {self.labels[twin]!r} stands"
            for row, each in enumerate(matches)
            if each.file
            and classes.ids[self.labels[twin := first.setdefault(each.file, row)]] != classes.ids[self.labels[row]]
            and each.outcome == "skipped"
        ]
        if count := sum(each.outcome == "withheld" for each in matches):
            texts.append(
                f"{count} of these images lost this label in a correction, and are skipped; `again` teaches them"
            )
        return tuple(texts)

    def _marked_good(self, classes: Classes, method: Method) -> list[str]:
        good = classes.good(method.config.good)
        return [
            f"image {row} has marks, which do not count while it is labeled {self.labels[row]!r}"
            for row, text in enumerate(self.marks or ())
            if text not in ("", "[]") and classes.ids[self.labels[row]] in good
        ]

    def _marked(self, state: State, keys: dict[int, int]) -> State:
        """`keys` are by row."""
        new = {}
        for row, key in keys.items():
            if self.marks and (text := self.marks[row]):
                earlier = state.marks.by_key.get(key, Outline("")).learned
                new[key] = Outline(text, self.crop(row), earlier if self._is_drawn(row) else marks_digest(text))
        return replace(state, marks=state.marks.replaced(new)) if new else state

    def _is_drawn(self, row: int) -> bool:
        """Marks with no id or a kept prediction's come from no label file, so a rerun of one must not undo them."""
        id_, file = (each[row] if each else "" for each in (self.sample_ids, self.files))
        return not id_ or bool(file and id_ != file and file_key(id_) == file_key(file))

    def crop(self, row: int) -> Region | None:
        return None

    def _refilled(self, state: State, matches: list[Match]) -> State:
        """A known sample that lacks its image gets it."""
        known = {
            each.known.key: (row, each.known)
            for row, each in enumerate(matches if self.kept else ())
            if each.outcome == "skipped" and each.known and each.known.file in (0, each.file)
        }
        if not known:
            return state
        pages, rows = state.ledger.pages, list[Source]()
        for page in (page for page in pages if among(page.keys, [*known]).any()):
            rows += sources_of(page, [self.kept[known[key][0]] if key in known else None for key in page.keys.tolist()])
        earlier = int(pages[0].versions[0]) - 1 if pages else 0  # the version of one past the window is not known
        for key in sorted(known.keys() - {each.key for each in rows}):
            row, sample = known[key]
            id_ = self.sample_ids[row] if self.sample_ids and key_of(self.sample_ids[row]) == key else given_id(key)
            rows.append(Source(key, sample.class_id, earlier, id_, self._name(row), self.time, self.kept[row]))
        return replace(state, sources=state.sources.filled(rows))

    def _add(self, state: State, matches: dict[int, Match], encoded: Encoded, method: Method) -> State:
        config, version, labels = method.config, state.version + 1, [self.labels[row] for row in matches]
        classes, serials = state.classes.including(labels), range(state.serial, state.serial + len(matches))
        rows = [
            (version, classes.ids[label], each.id or given_id(given_key(version, serial)), self._name(row), self.time)
            for (row, each), label, serial in zip(matches.items(), labels, serials, strict=True)
        ]
        page, window = page_of(rows, serials, encoded, config), config.sample_id_window
        known = zip(page.keys.tolist(), page.class_ids.tolist(), matches.values(), strict=True)
        ids = [Known(key, class_id, each.file, each.is_named) for key, class_id, each in known if each.id or each.file]
        sources = sources_of(page, [self.kept[row] for row in matches]) if self.kept else []
        subjects = [(each.file, key) for each, key in zip(matches.values(), page.keys.tolist(), strict=True)]
        state = replace(
            state,
            version=version,
            serial=serials.stop,
            classes=classes,
            ledger=state.ledger.added(page, config.class_cap, config.retract_window),
            sample_ids=state.sample_ids.added(ids, window),
            sources=state.sources.added(sources, window, config.retract_window),
            withheld=released(state.withheld, subjects, labels, classes) if len(state.withheld) else state.withheld,
        )
        return method.learn(self._marked(state, dict(zip(matches, page.keys.tolist(), strict=True))), page, encoded)

    def _name(self, row: int) -> str:
        return self.names[row] if self.names else ""


def page_of(rows: Sequence[Row], serials: range, encoded: Encoded, config: LearningConfig) -> Page:
    versions, class_ids, ids, names, times = zip(*rows, strict=True)
    return Page(
        serials=torch.tensor(serials),
        versions=torch.tensor(versions),
        class_ids=torch.tensor(class_ids),
        keys=torch.tensor([*map(key_of, ids)]),
        features=encoded.features.clone(),
        ids=Texts(ids),
        names=Texts(names),
        times=torch.tensor(times, dtype=torch.float64),
        digests=torch.zeros(len(rows), dtype=torch.int64) if encoded.digests is None else encoded.digests.clone(),
        colours=encoded.colours.clone() if config.colour and encoded.colours is not None else torch.zeros(0),
    )


def _without(state: State, replaced: list[Known], method: Method) -> tuple[State, tuple[str, ...]]:
    if not replaced:
        return state, ()
    erase = Erase(tuple(given_id(each.key) for each in replaced))
    oldest = int(state.ledger.pages[0].versions[0]) if state.ledger.pages else 0
    correcting = (*(each for each in state.correcting if each >= oldest), state.version + 1)
    new = replace(erase.unaudited(state, method), correcting=correcting)
    return new, erase.warnings(state, new)


def _under_two_labels(state: State, rows: list[int]) -> list[str]:
    """Warnings about the batch that was just added, whose indexes are `rows`."""
    digests, class_ids = (
        state.ledger.column(lambda page: page.digests),
        state.ledger.column(lambda page: page.class_ids),
    )
    fresh, classes_of = digests[-len(rows) :], dict[int, set[int]]()
    twins = among(digests, fresh.tolist())
    for digest, id_ in zip(digests[twins].tolist(), class_ids[twins].tolist(), strict=True):
        classes_of.setdefault(digest, set()).add(id_)
    return [
        f"image {row} is learned under the labels {[*map(state.classes.label, sorted(ids))]}; correct the wrong one"
        for row, digest in zip(rows, fresh.tolist(), strict=True)
        if len(ids := classes_of.get(digest, set())) > 1
    ]
