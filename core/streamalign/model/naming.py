"""The change that adds classes by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from streamalign.bundle import Manifest
from streamalign.config import LearningConfig
from streamalign.encoder.text import phrase, text_vectors
from streamalign.errors import InputError, RefusedError
from streamalign.labels import check_labels
from streamalign.memory.names import Name
from streamalign.model.changes import Change
from streamalign.model.methods import Method
from streamalign.model.report import Report
from streamalign.model.state import State

MOST_NAMES, _LONGEST_DESCRIPTION = 256, 2000
_CANNOT_READ = (
    "this model's bundle cannot read text, and siglip can; make the model with `--bundle siglip`, "
    "or move it there with `streamalign relearn --bundle siglip`"
)


@dataclass(frozen=True)
class AddClasses(Change, kind="add_classes"):
    """A class that exists gets the name too. The vectors travel with the change, so a replay needs no text tower."""

    labels: tuple[str, ...]
    vectors: Tensor
    max_classes: int | None = None

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        config: LearningConfig,
        labels: Sequence[object],
        descriptions: Sequence[str | None] | None = None,
        max_classes: int | None = None,
    ) -> "AddClasses":
        if config.good:
            raise RefusedError("an inspection model learns its classes from images; teach it some")
        if not manifest.reads_text:
            raise RefusedError(_CANNOT_READ)
        checked = check_labels(labels, len(labels))
        texts = tuple((each or "").strip() for each in ([None] * len(labels) if descriptions is None else descriptions))
        if not 0 < len(checked) <= MOST_NAMES:
            raise InputError(f"there are {len(checked):,} labels; give from 1 to {MOST_NAMES:,} at a time")
        if isinstance(descriptions, str) or len(texts) != len(checked):
            raise InputError("give a list with one description for each label, or none", "count_mismatch")
        if max(map(len, texts)) > _LONGEST_DESCRIPTION:
            raise InputError(f"a description has over {_LONGEST_DESCRIPTION:,} characters; a sentence is enough")
        return cls(checked, text_vectors([*map(phrase, checked)], texts), max_classes)

    def apply(self, state: State, method: Method) -> tuple[State, Report]:
        new, report = super().apply(state, method)
        fresh = tuple(label for label in dict.fromkeys(self.labels) if label not in state.classes.ids)
        return new, replace(report, new_classes=fresh)

    def effect(self, state: State, method: Method) -> State:
        if not method.reads_text:
            raise RefusedError(_CANNOT_READ)
        classes = state.classes.including(self.labels, self.max_classes)
        names = {each.class_id: each for each in state.names}
        for label, vector in zip(self.labels, self.vectors, strict=True):
            names[classes.ids[label]] = Name(classes.ids[label], vector.clone())
        return method.revise(replace(state, classes=classes, names=tuple(names.values())))

    def warnings(self, old: State, new: State) -> tuple[str, ...]:
        return tuple(old.classes.warnings(self.labels))
