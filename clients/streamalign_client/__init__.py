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
from streamalign_client.client import AsyncClient, Client
from streamalign_client.errors import ServerError, UnreachableError
from streamalign_data import ClientError, Item, ReadError, find_images, read_labeled

__all__ = [
    "AsyncClient",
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
