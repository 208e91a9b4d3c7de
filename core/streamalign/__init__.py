"""An image classifier that keeps learning. The names here are the public interface; submodules are internal."""

from streamalign.bundle import Bundle
from streamalign.errors import (
    ConfigError,
    InputError,
    NoClassesError,
    RefusedError,
    StorageError,
    StreamAlignError,
    UpdateError,
)
from streamalign.learner import Learner
from streamalign.learning.config import LearningConfig
from streamalign.learning.report import Dispute, Report
from streamalign.learning.snapshot import Candidate, Encoded, Prediction

__all__ = [
    "Bundle",
    "Candidate",
    "ConfigError",
    "Dispute",
    "Encoded",
    "InputError",
    "Learner",
    "LearningConfig",
    "NoClassesError",
    "Prediction",
    "RefusedError",
    "Report",
    "StorageError",
    "StreamAlignError",
    "UpdateError",
]
