"""Finds images and their labels."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from streamalign_client.data import names
from streamalign_client.data.dataset import DataSet
from streamalign_client.data.items import Item
from streamalign_client.data.options import Reading
from streamalign_client.data.trees import Folder
from streamalign_client.errors import ReadError

__all__ = ["Item", "find_images", "read_labeled"]

logger = logging.getLogger("streamalign_client")


def find_images(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or every image under a folder, sorted. Hidden and system files are passed over."""
    path = Path(path)
    if not path.exists():
        raise ReadError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    files = sorted(path / name for name in Folder(path).walk())
    if others := [file for file in files if not names.ends(file.name, names.IMAGES)]:
        logger.warning(
            "Passing over %d files in %s with no image extension, such as %s", len(others), path, others[0].name
        )
    return [file for file in files if names.ends(file.name, names.IMAGES)]


def read_labeled(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    label_level: int | None = None,
    keep_masks: bool = False,
    path_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    images: str | os.PathLike[str] | None = None,
    max_unpacked_gb: float | None = None,
) -> list[Item]:
    """Class folders, an archive, a manifest or a URL of one. The keywords are the flags of `streamalign learn`."""
    reading = Reading(
        split=split,
        include=include,
        exclude=exclude,
        label_level=label_level,
        keep_masks=keep_masks,
        path_column=path_column,
        label_column=label_column,
        id_column=id_column,
        images=os.fspath(images) if images else None,
        max_unpacked_gb=max_unpacked_gb,
    )
    found = DataSet(path, reading)
    if found.splits and not split and not found.is_manifest:
        raise ReadError(f"{found.location} holds splits, not classes; give split= one of {names.some(found.splits)}")
    return list(found.to_score() if split else found.everything())
