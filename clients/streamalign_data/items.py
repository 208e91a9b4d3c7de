"""A labeled image, and how to get at it."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from streamalign_data import names
from streamalign_data.boxes import Box
from streamalign_data.errors import ReadError
from streamalign_data.trees import Bucket, Folder, Tree, reading


class Row(NamedTuple):
    """What a layout says about one image."""

    name: str  # in the tree of images, or a URL
    label: str
    sample_id: str | None = None
    split: str | None = None
    box: Box | None = None


@dataclass(frozen=True)
class Item:
    """`path` can be opened only if the image is a file of its own on disk. `read` works for every item."""

    path: Path
    label: str
    sample_id: str | None = None

    @property
    def name(self) -> str:
        """The file's name, as valid text."""
        return os.fsencode(self.path.name).decode(errors="replace")

    @property
    def location(self) -> str:
        return str(self.path)

    def size(self) -> int:
        """Of the file, in bytes, or 0 if that is not known without reading it."""
        with reading(self.location):
            return self.path.stat().st_size

    def read(self) -> bytes:
        with reading(self.location):
            return self.path.read_bytes()


@dataclass(frozen=True, kw_only=True)
class _InTree(Item):
    tree: Tree = field(compare=False, repr=False)
    member: str = field(repr=False)

    @property
    def location(self) -> str:
        return self.tree.location(self.member)

    def size(self) -> int:
        return self.tree.size(self.member)

    def read(self) -> bytes:
        return self.tree.read(self.member)


@dataclass(frozen=True, kw_only=True)
class _Crop(Item):
    whole: Item = field(repr=False)
    box: Box

    @property
    def name(self) -> str:
        return f"{self.whole.name}#{self.box}"

    @property
    def location(self) -> str:
        return f"{self.whole.location}#{self.box}"

    def size(self) -> int:
        return self.whole.size()

    def read(self) -> bytes:
        content = self.whole.read()
        try:
            return self.box.cut(content)
        except Exception as error:  # Pillow's decoders raise many types on damaged files
            raise ReadError(f"cannot cut out {self.location}: {error}") from error


class Loaded(NamedTuple):
    item: Item
    content: bytes


def item_of(row: Row, tree: Tree) -> Item:
    name = row.name
    if names.is_url(name):
        tree, name = Bucket(name), ""
    path = Path(tree.location(name))
    if isinstance(tree, Folder):
        item = Item(path, row.label, row.sample_id)
    else:
        item = _InTree(path, row.label, row.sample_id, tree=tree, member=name)
    return item if row.box is None else _Crop(Path(f"{path}#{row.box}"), row.label, whole=item, box=row.box)


def digest(item: Item, content: bytes) -> str:
    """The same for the same image, whatever its name. A crop's own bytes would change with Pillow's version."""
    if isinstance(item, _Crop):
        content = item.whole.read() + str(item.box).encode()
    return hashlib.sha256(content).hexdigest()[:32]


def file_of(item: Item) -> Path:
    return item.whole.path if isinstance(item, _Crop) else item.path
