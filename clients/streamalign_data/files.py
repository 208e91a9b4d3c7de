"""Lists of images, for programs that need no more."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamalign_data import names
from streamalign_data.dataset import DataSet
from streamalign_data.errors import ReadError
from streamalign_data.items import Item, Row, item_of
from streamalign_data.options import Reading
from streamalign_data.sources import list_files, open_source
from streamalign_data.trees import Bucket, Folder

logger = logging.getLogger("streamalign_data")


def find_images(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or every image under a folder, sorted. Hidden and system files are passed over."""
    return _find(Path(path), quietly=False)


def _find(path: Path, quietly: bool) -> list[Path]:
    if not path.exists():
        raise ReadError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    files = sorted(path / name for name in Folder(path).walk())
    if not quietly and (others := [file for file in files if not names.ends(file.name, names.IMAGES)]):
        logger.warning(
            "Passing over %d files in %s with no image extension, such as %s", len(others), path, others[0].name
        )
    return [file for file in files if names.ends(file.name, names.IMAGES)]


def read_unlabeled(source: str, reading: Reading, quietly: bool = False) -> Iterator[Item]:
    """An image, or every image in a folder or an archive, on disk or at a URL. Their label is empty."""
    if names.is_url(source) and names.ends(source, names.IMAGES):
        yield item_of(Row(source, ""), Bucket(source))
    elif names.is_url(source) or names.ends(source, names.ARCHIVES):
        listing = list_files(open_source(source, reading)[0], reading)
        yield from (item_of(Row(name, ""), listing.tree) for name in listing.of_kind("image"))
    else:
        for file in _find(Path(source), quietly):
            if file == Path(source) or reading.admits(file.relative_to(source).as_posix()):
                yield Item(file, "")


def read_labeled(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    label_level: int | None = None,
    nested: bool = False,
    keep_folder: Sequence[str] = (),
    keep_masks: bool = False,
    path_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    images: str | os.PathLike[str] | None = None,
    max_unpacked_gb: float | None = None,
    good: Sequence[str] = (),
    boxes: bool = False,
) -> list[Item]:
    """Class folders, an archive, a manifest or a URL of one. The keywords are the flags of `streamalign learn`.

    `boxes` says that the caller sends each item's crop with its file. Without it, a box would label the whole image.
    """
    reading = Reading(
        split=split,
        include=include,
        exclude=exclude,
        label_level=label_level,
        nested=nested,
        keep_folder=keep_folder,
        keep_masks=keep_masks,
        good=good,
        path_column=path_column,
        label_column=label_column,
        id_column=id_column,
        images=os.fspath(images) if images else None,
        max_unpacked_gb=max_unpacked_gb,
    )
    found = DataSet(path, reading)
    if found.splits and not split and not found.is_manifest:
        raise ReadError(f"{found.location} holds splits, not classes; give split= one of {names.some(found.splits)}")
    items = list(found.to_score() if split else found.everything())
    if not boxes and any(item.box for item in items):
        raise ReadError(f"{found.location} labels boxes; give boxes=True, and send each item.load().crop in crops=")
    return items
