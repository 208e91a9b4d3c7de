"""Learners that differ from another in a few settings. They keep its rate."""

from dataclasses import dataclass, field
from typing import Any

RUNNING = "mask + StreamAlign, running"
_FORMAT_2 = {"alpha": 0.5, "prior_shrinkage": 0.1, "add_prior_mean": True, "contrastive_weight": 0.1}

# Each is tried alone, on the tuning classes.
TRIED = {
    "alpha": (0.5, 0.75, 0.9, 1.0),
    "prior_shrinkage": (0.5, 0.8, 1.0),
    "contrastive_weight": (0.0, 0.1, 1.0),
    "temperature": (0.1, 0.3),
}


@dataclass(frozen=True)
class Variant:
    of: str  # a linear head's name, or a method of the product
    settings: dict[str, Any] = field(default_factory=dict)
    own_prior: bool = False  # from the stream's images, unlabeled


VARIANTS = {
    "no contrastive term": Variant(RUNNING, {"contrastive_weight": 0.0}),
    "Σ_pre": Variant(RUNNING, {"prior_shrinkage": 0.5}),
    "own Σ_pre": Variant(RUNNING, {"prior_shrinkage": 0.5}, own_prior=True),
    "format 2's settings": Variant(RUNNING, _FORMAT_2),
    "streamalign, no alignment": Variant("streamalign", {"alpha": 0.0, "contrastive_weight": 0.0}),
    "guarded, format 2's settings": Variant("guarded", _FORMAT_2),
    "guarded, no steps": Variant("guarded", {"step_size": 10**9}),
}
