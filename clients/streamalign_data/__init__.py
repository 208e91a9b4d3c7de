"""Finds images and their labels. The names here are the public interface; submodules are internal."""

from streamalign_data.arrivals import Arrivals
from streamalign_data.copies import Copies
from streamalign_data.dataset import DataSet, Part
from streamalign_data.errors import ClientError, NoLabelsError, ReadError
from streamalign_data.files import find_images, read_labeled, read_unlabeled
from streamalign_data.items import Item, Loaded
from streamalign_data.names import without_secrets
from streamalign_data.options import Reading
from streamalign_data.tasks import read_task

__all__ = [
    "Arrivals",
    "ClientError",
    "Copies",
    "DataSet",
    "Item",
    "Loaded",
    "NoLabelsError",
    "Part",
    "ReadError",
    "Reading",
    "find_images",
    "read_labeled",
    "read_task",
    "read_unlabeled",
    "without_secrets",
]
