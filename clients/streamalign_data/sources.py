"""From the text that a user gives to a tree of files."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from streamalign_data import names
from streamalign_data.archives import Archives
from streamalign_data.errors import ReadError
from streamalign_data.listing import Listing
from streamalign_data.options import Reading
from streamalign_data.trees import Bucket, Folder, Tree

_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_MOST_SHARDS = 100_000
_UNREAD = (".7z", ".rar", ".gz", ".bz2", ".xz", ".zst", ".tfrecord", ".xlsx", ".xls", ".ods")


def open_source(source: str | os.PathLike[str], reading: Reading) -> tuple[Tree, str | None]:
    """A tree, and the manifest in it if that is what `source` names."""
    text = os.fspath(source)
    if text.startswith("file://"):
        text = url2pathname(urlsplit(text).path)
    outer: Folder | Bucket
    if names.is_url(text):
        if not names.ends(text, (*names.ARCHIVES, *names.MANIFESTS, ".txt", *names.IMAGES, *_UNREAD)):
            return Bucket(text), None
        folder, _, name = (plain := names.without_query(text)).rpartition("/")
        outer = Bucket(f"{folder}/{text.removeprefix(plain)}")
    elif Path(text).is_dir():
        return Folder(Path(text)), None
    else:
        outer, name = Folder(Path(text).parent), Path(text).name
    if names.ends(name, names.ARCHIVES) and (_RANGE.search(name) or "*" in name):
        if not (shards := _numbered(name) if _RANGE.search(name) else outer.glob(name)):
            raise ReadError(f"no file matches {outer.location(name)}")
        return _side_by_side(outer, shards, reading), None
    if isinstance(outer, Folder) and not Path(text).exists():
        raise ReadError(f"{text} does not exist")
    if names.ends(name, names.ARCHIVES):
        return Archives(outer, {name: ""}, reading.max_unpacked_gb), None
    if names.ends(name, (*names.IMAGES, *_UNREAD)):
        raise ReadError(
            f"{outer.location(name)} is not a folder, a zip or tar file, or a manifest; unpack an archive of another "
            "kind, and save a table as CSV UTF-8"
        )
    return outer, name


def list_files(tree: Tree, reading: Reading) -> Listing:
    """A folder that holds archives, and not images, stands for what is in them."""
    listing = Listing(tree, reading)
    if (
        isinstance(tree, Folder | Bucket)
        and listing.counts["archive"] > listing.counts["image"] + listing.counts["excluded"]
    ):
        return Listing(_side_by_side(tree, list(listing.of_kind("archive")), reading), reading)
    return listing


def _side_by_side(outer: Folder | Bucket, archives: list[str], reading: Reading) -> Archives:
    """Each archive becomes a folder of its own name."""
    suffix = re.compile(f"({'|'.join(map(re.escape, names.ARCHIVES))})$", re.IGNORECASE)
    mounts = {name: suffix.sub("", name) + "/" for name in archives}
    return Archives(outer, mounts, reading.max_unpacked_gb)


def _numbered(pattern: str) -> list[str]:
    """WebDataset's notation, as in shard-{000..012}.tar."""
    before, first, last, after = _RANGE.split(pattern, maxsplit=1)
    if int(last) - int(first) >= _MOST_SHARDS:
        raise ReadError(f"{pattern} names more than the limit of {_MOST_SHARDS:,} shards")
    return [f"{before}{number:0{len(first)}d}{after}" for number in range(int(first), int(last) + 1)]
