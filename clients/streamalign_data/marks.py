"""Which masks belong to which photo."""

import posixpath
from collections.abc import Iterable, Iterator

from streamalign_data import masks, names, scratch, splits
from streamalign_data.listing import Listing
from streamalign_data.trees import Folder

_SCHEMA = """
CREATE TABLE files (key BLOB, split TEXT, name BLOB, is_mask INTEGER);
CREATE INDEX by_key ON files (key);
"""


class MaskIndex:
    """A mask has the path of its photo, but for words such as `ground_truth`, `images`, `_mask` and the split."""

    def __init__(self, listing: Listing, folders: Iterable[str]) -> None:
        """`folders` hold only masks."""
        self._db, self._tree = scratch.database(self, _SCHEMA), listing.tree
        inside, beside = tuple(f"{folder}/" for folder in folders), masks.Beside(listing, ("image", "excluded"))
        for name in listing.of_kind("image", "excluded"):
            self._add(name, name.startswith(inside) or beside.kind(name) == masks.MASK)
        for name in self._above():
            self._add(name, True)

    def of(self, photo: str) -> list[str]:
        key, split = _key(photo)
        rows = self._db.execute("SELECT split, name, is_mask FROM files WHERE key = ?", (key,)).fetchall()
        # Masks in no split are for the test split, unless the photo has no namesake there.
        is_tested = split == splits.TEST or all(each == split for each, _, is_mask in rows if not is_mask)
        found = [(each, names.from_blob(name)) for each, name, is_mask in rows if is_mask]
        own = [name for each, name in found if each == split]
        return own or [name for each, name in found if not each and is_tested]

    def _add(self, name: str, is_mask: bool) -> None:
        folder = posixpath.dirname(name)
        photos = {posixpath.join(folder, f"{stem}.png") for stem in masks.unmarked(names.stem(name))}
        # A photo's masks may also fill a folder of its name.
        for path in {*photos, f"{folder}.png"} if is_mask else [name]:
            self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?)", (*_key(path), names.to_blob(name), is_mask))

    def _above(self) -> Iterator[str]:
        """The folder of the test split may be given alone."""
        if isinstance(self._tree, Folder) and splits.split_of(self._tree.root.resolve().name) == splits.TEST:
            truth = self._tree.root / "../ground_truth"
            found = Folder(truth).walk() if truth.is_dir() else ()
            yield from (f"../ground_truth/{name}" for name in found if names.ends(name, names.IMAGES))


def _key(path: str) -> tuple[bytes, str]:
    *folders, _ = path.split("/")
    found = [splits.split_of(folder) for folder in folders]
    kept = [
        folder
        for folder, split in zip(folders, found, strict=True)
        if not (split or folder == ".." or names.is_container(folder) or names.is_masks(folder))
    ]
    return names.to_blob("/".join([*kept, names.stem(path)])), next(filter(None, found), "")
