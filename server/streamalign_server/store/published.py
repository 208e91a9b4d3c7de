"""What the writer hands to readers, in its own process or through Redis."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from streamalign.adaptation.resting import rests
from streamalign.inspection.marked import Marked
from streamalign.memory.sample_ids import Known, SampleIds, file_key, no_keys
from streamalign.memory.sources import SourcePage, Sources
from streamalign.model.engine import Engine
from streamalign.model.solution import Solution
from streamalign.model.state import Undone
from streamalign_server.store.checkpoints import Checkpoint, Snapshot
from streamalign_server.store.identity import Setup

_OF_THE_STATE = ("undone", "barrier", "correcting", "sample_ids", "sources", "withheld", "marks")
WORST_CLASSES = 10
ACCURACY_SAMPLES = 256  # the running accuracy follows about this many


@dataclass(frozen=True)
class Health:
    """The writer's own figures, so that every replica shows the same."""

    recent_accuracy: float | None = None
    losses: dict[str, float] = field(default_factory=dict)
    geometry: dict[str, float] = field(default_factory=dict)
    feature_shift: float | None = None
    audited: int = 0
    held_out_accuracy: dict[str, float] = field(default_factory=dict)
    worst_classes: dict[str, float] = field(default_factory=dict)
    audited_labels: tuple[str, ...] = ()
    audit_time: float | None = None
    since_audit: int = 0
    recent_samples: int = 0
    recent_labels: tuple[str, ...] = ()
    recent_time: float | None = None
    resting: bool = False


@dataclass(frozen=True)
class Published:
    solution: Solution = field(metadata={"stored_as": "snapshot"})
    health: Health
    snapshots: tuple[Snapshot, ...]
    undone: tuple[Undone, ...] = ()
    barrier: int = 0
    correcting: tuple[int, ...] = ()
    sample_ids: SampleIds = field(default_factory=SampleIds)  # too large to send, so a replica knows only its pages'
    sources: Sources = field(default_factory=Sources)  # a replica has those of the retract window
    withheld: Tensor = field(default_factory=no_keys)
    images: Tensor = field(default_factory=no_keys)  # by class id, to relearn from
    image_bytes: int = 0
    setup: Setup | None = None  # None in formats 1 and 2: the model's first
    relearning: Setup | None = None
    relearning_since: int = 0
    gave_up: str = ""
    erasing: int = 0  # snapshots from before this version may still hold an erased sample
    marks: Marked = field(default_factory=Marked)

    @classmethod
    def of(cls, checkpoint: Checkpoint, engine: Engine) -> "Published":
        checkpoint = replace(checkpoint, state=checkpoint.state.finished())
        state, progress = checkpoint.state, checkpoint.relearning
        images, image_bytes = state.sources.totals(len(state.classes.labels))
        return cls(
            engine.solve(state),
            _health(checkpoint, engine),
            checkpoint.snapshots,
            **{name: getattr(state, name) for name in _OF_THE_STATE},
            images=images,
            image_bytes=image_bytes,
            setup=checkpoint.setup,
            relearning=progress.setup if progress else None,
            relearning_since=progress.since if progress else 0,
            gave_up=checkpoint.gave_up,
            erasing=max((each.version for each in checkpoint.erasures), default=0),
        )

    @property
    def recent_sources(self) -> tuple[SourcePage, ...]:
        """Those of the retract window."""
        return self.sources.since(int(pages[0].versions[0])) if (pages := self.solution.pages) else ()

    @cached_property
    def ids(self) -> SampleIds:
        """All that this process knows. A replica takes them from the pages."""
        if len(self.sample_ids.keys) >= int(self.solution.memory.seen.sum()):
            return self.sample_ids
        sources = (each for page in self.recent_sources for each in page.sources())
        files = {each.key: file_key(each.image.file) for each in sources if each.image.form == "file"}
        pairs = (zip(page.keys.tolist(), page.class_ids.tolist(), strict=True) for page in self.solution.pages)
        rows = [Known(key, class_id, files.get(key, 0)) for key, class_id in itertools.chain(*pairs)]
        others = SampleIds().added(rows, len(rows)).apart_from(self.sample_ids)
        return self.sample_ids.added(others.rows(), len(self.sample_ids.keys) + len(rows))

    @cached_property
    def retractable(self) -> set[int]:
        versions = {version for page in self.solution.pages for version in page.versions.unique().tolist()}
        return {version for version in versions if version >= self.barrier} - set(self.correcting)

    def undoing(self, version: int) -> Undone | None:
        return next((span for span in self.undone if span.first <= version <= span.last), None)


def _health(checkpoint: Checkpoint, engine: Engine) -> Health:
    adaptation, audit = checkpoint.state.adaptation, checkpoint.state.audit
    losses, geometry, accuracy, worst = {}, {}, {}, {}
    if adaptation and adaptation.steps:
        losses = {
            "classification": adaptation.classification_loss or 0,
            "contrastive": adaptation.contrastive_loss or 0,
        }
        before, after = engine.trainer.distances(adaptation.geometry)
        geometry = {"before": before, "after": after}
    if audit:
        views = {"memory": audit.memory_accuracy, "adapted": audit.adapted_accuracy, "mix": audit.mix_accuracy}
        accuracy = {name: each for name, each in views.items() if each is not None}
        ranked = audit.recalls.nan_to_num(2).argsort(stable=True)[:WORST_CLASSES].tolist()
        labels = checkpoint.state.classes.labels
        worst = {
            label: float(audit.recalls[id_]) for id_ in ranked if (label := labels[id_]) and audit.recalls[id_] <= 1
        }
    shift = adaptation.feature_shift if adaptation else None
    latest = checkpoint.state.ledger.pages[-2:]
    recent = torch.cat([torch.zeros(0, dtype=torch.int64), *(page.class_ids for page in latest)])[-ACCURACY_SAMPLES:]
    return Health(
        checkpoint.recent_accuracy,
        losses,
        geometry,
        shift,
        audit.samples if audit else 0,
        accuracy,
        worst,
        audited_labels=_labels(checkpoint, (audit.recalls <= 1).nonzero()[:, 0]) if audit else (),
        audit_time=audit.time if audit else None,
        since_audit=checkpoint.state.serial - audit.serial if audit else 0,
        recent_samples=len(recent),
        recent_labels=_labels(checkpoint, recent.unique()),
        recent_time=float(latest[-1].times[-1]) or None if latest else None,
        resting=rests(checkpoint.state.misses, engine.config),
    )


def _labels(checkpoint: Checkpoint, class_ids: Tensor) -> tuple[str, ...]:
    return tuple(filter(None, map(checkpoint.state.classes.label, class_ids.tolist())))
