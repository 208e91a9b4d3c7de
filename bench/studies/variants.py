"""Learners that differ from one of the product's in a few settings. Its cosine head needs no other rate for that."""

from dataclasses import dataclass, field
from typing import Any

RUNNING = "mask + StreamAlign, running"
_FORMAT_2 = {"alpha": 0.5, "prior_shrinkage": 0.1, "add_prior_mean": True, "contrastive_weight": 0.1}

# Each is tried alone, on the tuning classes.
TRIED = {
    "alpha": (0.5, 0.75, 0.9, 1.0),
    "prior_shrinkage": (0.5, 0.8, 1.0),
    "contrastive_weight": (0.0, 0.1, 1.0),
    "temperature": (0.05, 0.1, 0.3),
}


@dataclass(frozen=True)
class Variant:
    of: str  # a linear head's name, or a method of the product
    settings: dict[str, Any] = field(default_factory=dict)
    own_prior: bool = False  # from the stream's images, unlabeled
    without: tuple[str, ...] = ()  # views


VARIANTS = {
    "no alignment": Variant("streamalign", {"alpha": 0.0, "contrastive_weight": 0.0}),
    "no contrastive term": Variant("streamalign", {"contrastive_weight": 0.0}),
    "Σ_pre": Variant("streamalign", {"prior_shrinkage": 0.5}),
    "own Σ_pre": Variant("streamalign", {"prior_shrinkage": 0.5}, own_prior=True),
    "format 2's settings": Variant("streamalign", _FORMAT_2),
    "guarded, format 2's settings": Variant("guarded", _FORMAT_2),
    "guarded, no steps": Variant("guarded", {"step_size": 10**9}),
    "guarded, no adapted view": Variant("guarded", without=("adapted",)),
    "guarded, neighbours alone": Variant("guarded", without=("adapted", "colour")),
    "guarded, colour alone": Variant("guarded", without=("adapted", "neighbours")),
    "guarded, the memory alone": Variant("guarded", without=("adapted", "neighbours", "colour")),
}
