"""An image classifier that keeps learning. The names here are the public interface; submodules are internal."""

import importlib
from typing import TYPE_CHECKING, Any

from streamalign.config import LearningConfig
from streamalign.errors import (
    ConfigError,
    InputError,
    NoClassesError,
    RefusedError,
    StorageError,
    StreamAlignError,
    UpdateError,
)

if TYPE_CHECKING:
    from streamalign.bundle import Bundle
    from streamalign.encoder.encoded import Encoded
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

# These load on first use, so that a process that only decodes images needs no torch.
_HOMES = {
    "Bundle": "bundle",
    "Candidate": "model.predictor",
    "Dispute": "model.report",
    "Encoded": "encoder.encoded",
    "Learner": "learner",
    "Prediction": "model.predictor",
    "Report": "model.report",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'streamalign' has no attribute {name!r}")
        return getattr(importlib.import_module(f"streamalign.{_HOMES[name]}"), name)
