"""An adapter that earns no weight takes no steps, except for a trial now and then."""

from streamalign.adaptation.records import Audit
from streamalign.config import LearningConfig

TRIAL_EVERY = 8  # audits


def misses(so_far: int, audit: Audit, config: LearningConfig) -> int:
    """The early audits do not count, since the adapter has hardly trained by then."""
    return 0 if audit.weights.get("adapted") or audit.serial < config.audit_every else so_far + 1


def rests(misses: int, config: LearningConfig) -> bool:
    return 0 < config.rest_after <= misses and (misses - config.rest_after + 1) % TRIAL_EVERY > 0
