"""What the writer hands to readers, in its own process or through Redis."""

from dataclasses import dataclass, field

from streamalign.adaptation.alignment import distances_from_prior
from streamalign.model.engine import Engine
from streamalign.model.solution import Solution
from streamalign_server.store.checkpoints import Checkpoint, Snapshot

WORST_CLASSES = 10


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


@dataclass(frozen=True)
class Published:
    solution: Solution = field(metadata={"stored_as": "snapshot"})
    health: Health
    snapshots: tuple[Snapshot, ...]

    @classmethod
    def of(cls, checkpoint: Checkpoint, engine: Engine) -> "Published":
        return cls(engine.solve(checkpoint.state), _health(checkpoint, engine), checkpoint.snapshots)


def _health(checkpoint: Checkpoint, engine: Engine) -> Health:
    adaptation, audit = checkpoint.state.adaptation, checkpoint.state.audit
    losses, geometry, accuracy, worst = {}, {}, {}, {}
    if adaptation and adaptation.steps:
        losses = {
            "classification": adaptation.classification_loss or 0,
            "contrastive": adaptation.contrastive_loss or 0,
        }
        before, after = distances_from_prior(adaptation.geometry, engine.trainer.prior, engine.config.alpha)
        geometry = {"before": before, "after": after}
    if audit:
        accuracy = {"memory": audit.memory_accuracy, "adapted": audit.adapted_accuracy, "mix": audit.mix_accuracy}
        ranked = audit.recalls.nan_to_num(2).argsort(stable=True)[:WORST_CLASSES].tolist()
        labels = checkpoint.state.classes.labels
        worst = {
            label: float(audit.recalls[id_]) for id_ in ranked if (label := labels[id_]) and audit.recalls[id_] <= 1
        }
    shift = adaptation.feature_shift if adaptation else None
    return Health(checkpoint.recent_accuracy, losses, geometry, shift, audit.samples if audit else 0, accuracy, worst)
