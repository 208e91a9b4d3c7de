"""Finds images and their labels in folders and manifests."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamalign_client import manifests
from streamalign_client.errors import ReadError

logger = logging.getLogger("streamalign_client")

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "avif", "bmp", "gif", "tif", "tiff", "heic", "heif")
)
_SYSTEM_NAMES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"})


@dataclass(frozen=True)
class Item:
    path: Path
    label: str
    sample_id: str | None = None


def find_images(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or every image under a folder, sorted. Hidden and system files are passed over."""
    path = Path(path)
    if not path.exists():
        raise ReadError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    files = list(_walk(path, ()))
    if others := [file for file in files if file.suffix.lower() not in IMAGE_SUFFIXES]:
        logger.warning(
            "Passing over %d files in %s with no image extension, such as %s", len(others), path, others[0].name
        )
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def read_labeled(path: str | os.PathLike[str]) -> list[Item]:
    """A folder with one subfolder for each class, or a CSV or JSON Lines manifest."""
    path = Path(path)
    items = [Item(*row) for row in manifests.read(path)] if path.is_file() else _class_folders(path)
    if not items:
        raise ReadError(f"{path} has no labeled images; give a manifest, or a folder with a subfolder for each class")
    return items


def _class_folders(root: Path) -> list[Item]:
    images = [(image, image.relative_to(root).parts) for image in find_images(root)]
    nested = {parts[0].lower() for _, parts in images if len(parts) > 2}
    if "train" in nested and nested <= {"train", "test", "val", "valid", "validation"}:
        raise ReadError(f"{root} holds splits, not classes; give one of them, such as {root / 'train'}")
    items = [Item(image, parts[0]) for image, parts in images if len(parts) > 1]
    if items and len(items) < len(images):
        logger.warning(
            "Passing over %d images that lie in %s itself, outside any class folder", len(images) - len(items), root
        )
    return items


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link that leads back up
        return
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise ReadError(f"cannot list {folder}: {error.strerror}") from error
    for child in children:
        if not child.name.startswith(".") and child.name.lower() not in _SYSTEM_NAMES:
            yield from _walk(child, (*above, real)) if child.is_dir() else [child]
