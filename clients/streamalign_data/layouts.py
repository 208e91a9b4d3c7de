"""What labels the images of a tree: a manifest in it, a file beside each, or their folders."""

import contextlib
import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from streamalign_data import names, splits
from streamalign_data.archives import Archives
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.folders import ClassFolders, could_be_class
from streamalign_data.items import Row
from streamalign_data.listing import Listing
from streamalign_data.manifests import Manifest
from streamalign_data.masks import without_masks
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.shards import Sidecars

_MEANT_AS_LABELS = re.compile(r"(metadata\.(csv|jsonl)|_annotations\.coco\.json)", re.IGNORECASE)
_MOST_STRAYS = 20  # other tables and JSON files that are opened, to see whether they are manifests
_ROWS_COMPARED = 100


class Layout:
    def __init__(self, listing: Listing, reading: Reading, notes: Notes) -> None:
        self.name = "class folders"
        self._listing, self._tree, self._reading, self._notes = listing, listing.tree, reading, notes
        self._unfit: dict[str, ReadError] = {}

    def rows(self) -> Iterator[Row]:
        if self._reading.label_level:
            return self._by_folder(self._class_folders(self._notes))
        meant = [
            name for name in self._listing.of_kind("manifest") if _MEANT_AS_LABELS.fullmatch(posixpath.basename(name))
        ]
        usable = self._peek(meant)
        if broken := [error for error in self._unfit.values() if not isinstance(error, NoLabelsError)]:
            raise broken[0]
        if usable:
            return self._by_manifests(list(usable), required=meant)
        sidecars = Sidecars(self._listing, self._reading)
        if isinstance(self._tree, Archives) and sidecars.are_there():
            return self._by_sidecars(sidecars)
        strays = self._peek(itertools.islice(self._strays(meant), _MOST_STRAYS))
        labels, failure = {}, None
        try:
            labels = self._class_folders(notes := Notes())
        except ReadError as error:
            failure = error
        if len({label for label, _ in labels.values()}) < 2:
            if strays:
                return self._by_manifests(self._one_for_each_split(list(strays)))
            if sidecars.are_there():
                return self._by_sidecars(sidecars)
        if self._unfit and isinstance(failure, NoLabelsError):
            raise NoLabelsError(f"{failure}. No labels came from {next(iter(self._unfit.values()))}")
        if failure:
            raise failure
        self._compare(strays, labels)
        self._notes.extend(notes)
        for name in meant:
            if not all(could_be_class(label) for label, _ in labels.values()):
                raise self._unfit[name]
            self._notes.say(f"The folders are the classes, since no labels came from {self._unfit[name]}")
        return self._by_folder(labels)

    def _images(self) -> Iterator[str]:
        return self._listing.of_kind("image") if self._reading.keep_masks else without_masks(self._listing, self._notes)

    def _class_folders(self, notes: Notes) -> dict[str, tuple[str, str | None]]:
        counts, packed = (
            Counter(map(posixpath.dirname, self._listing.of_kind("image"))),
            isinstance(self._tree, Archives),
        )
        if not counts and self._listing.counts["excluded"]:
            raise NoLabelsError(f"the patterns leave out every image of {self._tree.location()}")
        labels = ClassFolders(counts, self._tree.location(), self._reading, packed, notes).labels()
        if isinstance(self._tree, Archives) and not self._reading.label_level:
            found = {label for label, _ in labels.values()}
            shards = {
                posixpath.basename(mount[:-1]) for mount in self._tree.mounts.values() if re.search(r"\d\d/$", mount)
            }
            if found <= shards:
                raise NoLabelsError(
                    f"the shards {names.some(found)} have no .cls file or label in a .json file beside their images; "
                    "name another extension or field with --label-column, or pass --label-level 1 if each is a class"
                )
        return labels

    def _by_folder(self, labels: dict[str, tuple[str, str | None]]) -> Iterator[Row]:
        for kind in ("manifest", "archive", "other"):
            for name in self._listing.of_kind(kind):
                self._notes.pass_over("files with no image extension", name)
        for name in self._images():
            if found := labels.get(posixpath.dirname(name)):
                yield Row(name, found[0], split=found[1])

    def _by_sidecars(self, sidecars: Sidecars) -> Iterator[Row]:
        self.name = "WebDataset"
        return sidecars.rows(self._images(), self._notes)

    def _strays(self, meant: list[str]) -> Iterator[str]:
        for name in self._listing.of_kind("manifest"):
            stem = posixpath.splitext(name)[0]
            if name not in meant and not self._listing.has(stem) and not self._listing.with_stem(stem, "image"):
                yield name

    def _peek(self, candidates: Iterable[str]) -> dict[str, list[Row]]:
        """The first rows of each file that is a manifest of images in this tree."""
        found = {}
        for name in candidates:
            first: list[Row] = []
            try:
                with contextlib.closing(Manifest(self._tree, name, self._reading, Notes()).rows()) as rows:
                    first.extend(itertools.islice(rows, _ROWS_COMPARED))
            except ReadError as error:  # with rows before it, the error comes again if this manifest is used
                self._unfit[name] = error
            if any(self._listing.has(row.name) for row in first):
                found[name] = first
            else:
                self._unfit.setdefault(name, NoLabelsError(f"{self._tree.location(name)}, whose images are not there"))
        return found

    def _compare(self, manifests: dict[str, list[Row]], labels: dict[str, tuple[str, str | None]]) -> None:
        for name, rows in manifests.items():
            for row in rows:
                folder = labels.get(posixpath.dirname(row.name))
                if folder and folder[0] != row.label:
                    raise ReadError(
                        f"{self._tree.location(name)} calls {row.name} {row.label!r}, but its folder is "
                        f"{folder[0]!r}; give the manifest itself, or pass --label-level to go by the folders"
                    )

    def _one_for_each_split(self, manifests: list[str]) -> list[str]:
        for split, count in Counter(splits.SPLITS.get(_split_word(name) or "") for name in manifests).items():
            rivals = [name for name in manifests if splits.SPLITS.get(_split_word(name) or "") == split]
            if count > 1 and len({posixpath.basename(name) for name in rivals}) > 1:
                raise ReadError(f"{self._tree.location()} has the manifests {names.some(rivals)}; give one of them")
        return manifests

    def _by_manifests(self, manifests: list[str], required: Iterable[str] = ()) -> Iterator[Row]:
        for name in required:
            if name not in manifests:
                self._notes.say(f"No labels came from {self._unfit[name]}")
        self._notes.say(f"The labels come from {names.some(manifests)}")
        listed, previous = 0, None
        for name in manifests:
            manifest = Manifest(self._tree, name, self._reading, self._notes)
            for row in manifest.rows():
                listed, previous, self.name = listed + (row.name != previous), row.name, manifest.layout
                yield row._replace(split=row.split or _split_word(name))
        if (unlisted := self._listing.counts["image"] - listed) > 0 and self.name == "manifest":
            self._notes.say(f"Passing over {unlisted} images that no manifest lists")


def _split_word(manifest: str) -> str | None:
    return splits.word_in(names.stem(manifest)) or splits.word_above(manifest, "")
