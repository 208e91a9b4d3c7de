"""The files of a tree, in order and ready to be looked up."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from streamalign_data import names, scratch
from streamalign_data.options import Reading
from streamalign_data.trees import Tree

_SCHEMA = """
CREATE TABLE files (name BLOB PRIMARY KEY, base BLOB, stem BLOB, kind TEXT) WITHOUT ROWID;
CREATE INDEX by_base ON files (base);
CREATE INDEX by_stem ON files (stem);
"""
_KINDS = {"image": names.IMAGES, "archive": names.ARCHIVES, "manifest": names.MANIFESTS}


class Listing:
    """A file's kind is image, archive, manifest, other, or excluded (an image that the patterns leave out)."""

    def __init__(self, tree: Tree, reading: Reading) -> None:
        self.tree, self.counts = tree, Counter[str]()
        self._db = scratch.database(self, _SCHEMA)
        for name in tree.walk():
            kind = next((kind for kind, suffixes in _KINDS.items() if name.lower().endswith(suffixes)), "other")
            if kind == "image" and not reading.admits(name):
                kind = "excluded"
            self.counts[kind] += 1
            keys = name, posixpath.basename(name), posixpath.splitext(name)[0]
            self._db.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)", (*map(names.to_blob, keys), kind))

    def of_kind(self, *kinds: str) -> Iterator[str]:
        return self._names("instr(?, kind)", " ".join(kinds))

    def called(self, base: str) -> list[str]:
        """Files of this name in any folder."""
        return list(self._names("base = ?", names.to_blob(base)))

    def with_stem(self, stem: str, *kinds: str) -> list[str]:
        """Files whose name is `stem` and an extension."""
        return list(self._names("stem = ? AND instr(?, kind)", names.to_blob(stem), " ".join(kinds)))

    def has(self, name: str) -> bool:
        return any(self._names("name = ?", names.to_blob(name)))

    def _names(self, condition: str, *values: object) -> Iterator[str]:
        rows = self._db.execute(f"SELECT name FROM files WHERE {condition} ORDER BY name", values)
        return (names.from_blob(name) for (name,) in rows)
