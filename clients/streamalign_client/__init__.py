"""A client for a StreamAlign server. The names here are the public interface; submodules are internal."""

from streamalign_client.answers import (
    Candidate,
    ClassInfo,
    Dispute,
    Drift,
    Example,
    HeldImage,
    ItemError,
    Model,
    ModelInfo,
    Prediction,
    Predictions,
    ReviewGroup,
    Sample,
    Samples,
    Snapshot,
    Update,
)
from streamalign_client.client import Client
from streamalign_client.errors import ClientError, ReadError, ServerError, UnreachableError
from streamalign_client.readers import Item, find_images, read_labeled

__all__ = [
    "Candidate",
    "ClassInfo",
    "Client",
    "ClientError",
    "Dispute",
    "Drift",
    "Example",
    "HeldImage",
    "Item",
    "ItemError",
    "Model",
    "ModelInfo",
    "Prediction",
    "Predictions",
    "ReadError",
    "ReviewGroup",
    "Sample",
    "Samples",
    "ServerError",
    "Snapshot",
    "UnreachableError",
    "Update",
    "find_images",
    "read_labeled",
]
