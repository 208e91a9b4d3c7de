"""One task of a running Label Studio, read as in an export."""

import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from streamalign_data import annotations, label_studio
from streamalign_data.errors import ReadError
from streamalign_data.items import Item
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.trees import Tree


class _Served(Tree):
    def __init__(self, name: str, fetch: Callable[[str], bytes]) -> None:
        self._name, self._fetch = name, fetch

    def walk(self) -> Iterator[str]:
        return iter(())

    def location(self, name: str = "") -> str:
        return self._name

    def exists(self, name: str) -> bool:
        return True

    def read(self, name: str) -> bytes:
        return self._fetch(name)


def read_task(task: dict[str, Any], reading: Reading, fetch: Callable[[str], bytes], has_outlines: bool) -> list[Item]:
    """Its samples. `fetch` gets an image by its address, and `has_outlines` says that annotators can draw."""
    try:
        said = label_studio.opinions([task], reading)
    except ValueError as error:
        raise ReadError(f"its annotations cannot be read: {error}") from error
    images = label_studio.annotated(said, reading, Notes(), has_outlines)
    items = []
    for row in annotations.rows(images, reading, Notes(), has_outlines):
        name = f"task {task['id']}" if row.name.startswith("data:") else posixpath.basename(unquote(row.name))
        if not (row.marks and reading.is_good(row.label)):
            tree = _Served(name, fetch)
            items.append(Item(Path(name), row.label, box=row.box, marks=row.marks, tree=tree, member=row.name))
    return items
