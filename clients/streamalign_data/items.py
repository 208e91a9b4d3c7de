"""A labeled image, and how to get at it."""

import hashlib
import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from streamalign_data import names
from streamalign_data.errors import ClientError, ReadError
from streamalign_data.shapes import Box, Crop, Shape
from streamalign_data.trees import Bucket, Folder, Tree, reading


class Row(NamedTuple):
    """What a layout says about one image."""

    name: str  # in the tree of images, or a URL
    label: str
    sample_id: str | None = None
    split: str | None = None
    box: Box | None = None
    marks: tuple[Shape, ...] = ()


@dataclass(frozen=True)
class Item:
    """`path` can be opened only if the image is a file of its own on disk. `read` works for every item."""

    path: Path
    label: str
    sample_id: str | None = None
    _: KW_ONLY
    box: Box | None = None  # the sample is this part of the image
    marks: tuple[Shape, ...] = field(default=(), compare=False, repr=False)
    tree: Tree | None = field(default=None, compare=False, repr=False)
    member: str = field(default="", compare=False, repr=False)

    @property
    def name(self) -> str:
        """The file's name, as valid text."""
        return os.fsencode(self.path.name).decode(errors="replace") + self._suffix

    @property
    def location(self) -> str:
        return self._file + self._suffix

    def size(self) -> int:
        """Of the file, in bytes, or 0 if that is not known without reading it."""
        with reading(self._file):
            return self.tree.size(self.member) if self.tree else self.path.stat().st_size

    def read(self) -> bytes:
        """The whole file."""
        with reading(self._file):
            return self.tree.read(self.member) if self.tree else self.path.read_bytes()

    def load(self) -> "Loaded":
        content, tree = self.read(), self.tree or Folder(self.path.parent)
        try:
            marks = [mark for shape in self.marks if (mark := shape.as_mark(content, tree.read))]
            return Loaded(self, content, self.box and self.box.shares(content), marks or None)
        except ClientError:
            raise
        except Exception as error:  # Pillow's decoders raise many types on damaged masks
            what = "cut out" if self.box else "read the marks of"
            raise ReadError(f"cannot {what} {self.location}: {error}") from error

    @property
    def _file(self) -> str:
        return self.tree.location(self.member) if self.tree else str(self.path)

    @property
    def _suffix(self) -> str:
        return f"#{self.box}" if self.box else ""


class Loaded(NamedTuple):
    """An item as a server takes it."""

    item: Item
    content: bytes
    crop: Crop | None = None
    marks: list[dict[str, Any]] | None = None

    @property
    def digest(self) -> str:
        """The same for the same image, whatever its name. Models keep it as a sample id, so it must never change."""
        return hashlib.sha256(self.content + str(self.item.box or "").encode()).hexdigest()[:32]

    @property
    def sample_id(self) -> str:
        return self.item.sample_id or self.digest


def item_of(row: Row, tree: Tree) -> Item:
    name = row.name
    if names.is_url(name):
        tree, name = Bucket(name), ""
    path = Path(tree.location(name))
    return Item(path, row.label, row.sample_id, box=row.box, marks=row.marks, tree=tree, member=name)
