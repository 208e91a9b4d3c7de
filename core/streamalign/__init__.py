"""An image classifier that keeps learning. The names here are the public interface; submodules are internal."""

from streamalign.bundle import Bundle
from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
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
from streamalign.model.predictor import Candidate, Prediction
from streamalign.model.report import Dispute, Report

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
