"""What labels the images of a tree: a manifest in it, a file beside each, or their folders."""

import contextlib
import functools
import heapq
import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from streamalign_data import names, rivals, splits, yolo
from streamalign_data.archives import Archives
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.folders import ClassFolders, could_be_class
from streamalign_data.items import Row
from streamalign_data.listing import Listing
from streamalign_data.manifests import Manifest
from streamalign_data.marks import MaskIndex
from streamalign_data.masks import without_masks
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.shapes import Shape
from streamalign_data.shards import Sidecars

_MEANT_AS_LABELS = re.compile(r"metadata\.(csv|jsonl|parquet)|_annotations\.coco\.json|_classes\.csv", re.IGNORECASE)
_MOST_STRAYS = 20  # other tables and JSON files that are opened, to see whether they are manifests
_ROWS_COMPARED = 100


class Layout:
    def __init__(self, listing: Listing, reading: Reading, notes: Notes) -> None:
        self.name = "class folders"
        self._listing, self._tree, self._reading, self._notes = listing, listing.tree, reading, notes
        self._unfit: dict[str, ReadError] = {}

    def rows(self) -> Iterator[Row]:
        return self._marked() if self._reading.good else self._labeled()

    def _marked(self) -> Iterator[Row]:
        """Where a folder is the good class, the folders label the parts, and label files only outline defects."""
        labels, notes = {}, Notes()
        folders = self._folders(notes)
        with contextlib.suppress(ReadError):
            labels = folders.labels()
        outlines: dict[str, tuple[Shape, ...]] = {}
        if any(self._reading.is_good(label) for label, _ in labels.values()):
            for name, (layout, _) in self._peek([*self._meant, *self._yolo, *self._strays()]).items():
                if layout != "manifest":
                    outlines |= {row.name: row.marks for row in self._manifest(name, Notes()).rows() if row.marks}
        if outlines:
            rivals.check_unread(self._listing, self._unfit, labels, notes)
            self._notes.extend(notes)
        masks = MaskIndex(self._listing, folders.mask_folders)
        for row in self._by_folder(labels) if outlines else self._labeled():
            marks = row.marks or outlines.get(row.name, ())
            if not (marks or row.box or self._reading.is_good(row.label)):
                marks = tuple(Shape(mask=name) for name in masks.of(row.name))
            yield row._replace(marks=marks)

    def _labeled(self) -> Iterator[Row]:
        if self._reading.label_level:
            return self._by_folder(self._class_folders(self._notes))
        meant = self._meant
        usable = self._peek(meant)
        if broken := [error for error in self._unfit.values() if not isinstance(error, NoLabelsError)]:
            raise broken[0]
        if usable:
            return self._by_manifests(list(usable), required=meant)
        sidecars = Sidecars(self._listing, self._reading)
        if isinstance(self._tree, Archives) and sidecars.are_there():
            return self._by_sidecars(sidecars)
        strays = self._peek([*self._yolo, *self._strays()])
        if broken := [self._unfit[name] for name in self._yolo if name not in strays]:
            raise ReadError(f"{broken[0]}; or {rivals.BY_FOLDERS}")
        labels, failure = {}, None
        try:
            labels = self._class_folders(notes := Notes())
        except ReadError as error:
            failure = error
        if len({label for label, _ in labels.values()}) < 2:
            if strays:
                return self._by_manifests(
                    self._one_for_each_split(list(strays)), filter(rivals.is_named_as_labels, self._unfit)
                )
            if sidecars.are_there():
                return self._by_sidecars(sidecars)
        if self._unfit and isinstance(failure, NoLabelsError):
            raise NoLabelsError(f"{failure}. No labels came from {next(iter(self._unfit.values()))}")
        if failure:
            raise failure
        for name in meant:
            if not all(could_be_class(label) for label, _ in labels.values()):
                raise self._unfit[name]
        if overruling := [name for name, (_, first) in strays.items() if self._overrules(name, first, labels)]:
            return self._by_manifests(self._one_for_each_split(overruling))
        self._check_sidecars(sidecars, labels)
        unread = {name: error for name, error in self._unfit.items() if name not in strays}
        rivals.check_unread(self._listing, unread, labels, notes)
        self._notes.extend(notes)
        return self._by_folder(labels)

    @functools.cached_property
    def _meant(self) -> list[str]:
        found = self._listing.of_kind("manifest")
        return [name for name in found if _MEANT_AS_LABELS.fullmatch(posixpath.basename(name))]

    @functools.cached_property
    def _yolo(self) -> list[str]:
        return yolo.class_lists(self._listing)

    def _manifest(self, name: str, notes: Notes) -> Manifest:
        return Manifest(self._tree, name, self._reading, notes, listing=self._listing)

    def _images(self) -> Iterator[str]:
        return self._listing.of_kind("image") if self._reading.keep_masks else without_masks(self._listing, self._notes)

    def _folders(self, notes: Notes) -> ClassFolders:
        counts = Counter(map(posixpath.dirname, self._listing.of_kind("image")))
        if not counts and self._listing.counts["excluded"]:
            raise NoLabelsError(f"the patterns leave out every image of {self._tree.location()}")
        return ClassFolders(counts, self._tree.location(), self._reading, isinstance(self._tree, Archives), notes)

    def _class_folders(self, notes: Notes) -> dict[str, tuple[str, str | None]]:
        labels = self._folders(notes).labels()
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

    def _strays(self) -> list[str]:
        """Other files that may hold labels, the likeliest first."""
        lists = (name for name in self._listing.of_kind("other") if names.ends(name, (".txt",)))
        found = (
            name
            for name in itertools.chain(self._listing.of_kind("manifest"), filter(rivals.is_named_as_labels, lists))
            if name not in self._meant
            and not self._listing.has(stem := posixpath.splitext(name)[0])
            and not self._listing.with_stem(stem, "image")
        )
        return heapq.nsmallest(_MOST_STRAYS, found, lambda name: (not rivals.is_named_as_labels(name), name.count("/")))

    def _peek(self, candidates: Iterable[str]) -> dict[str, tuple[str, list[Row]]]:
        """The format and the first rows of each file that is a manifest of images in this tree."""
        found = {}
        for name in candidates:
            first: list[Row] = []
            manifest = self._manifest(name, Notes())
            try:
                with contextlib.closing(manifest.rows()) as rows:
                    first.extend(itertools.islice(rows, _ROWS_COMPARED))
            except ReadError as error:  # with rows before it, the error comes again if this manifest is used
                self._unfit[name] = error
            if any(self._listing.has(row.name) for row in first):
                found[name] = manifest.layout, first
            else:
                reason = "whose images are not there" if first else "which lists no image"
                self._unfit.setdefault(name, NoLabelsError(f"{self._tree.location(name)}, {reason}"))
        return found

    def _overrules(self, name: str, first: list[Row], labels: rivals.Folders) -> bool:
        if not (difference := rivals.contradiction(first, labels)):
            return False
        split = splits.SPLITS.get(_split_word(name) or "")
        own = {folder for folder, (_, each) in labels.items() if not split or splits.split_of(each or split) == split}
        images = sum(posixpath.dirname(image) in own for image in without_masks(self._listing, Notes()))
        if rivals.overrules(self._manifest(name, Notes()).rows(), labels, images):
            return True
        raise ReadError(f"{self._tree.location(name)} {difference}; give the manifest itself, or {rivals.BY_FOLDERS}")

    def _check_sidecars(self, sidecars: Sidecars, labels: rivals.Folders) -> None:
        """A number may be the folder's own index."""
        named: list[Row] = []
        with contextlib.suppress(ReadError):  # another program's files
            named.extend(row for row in sidecars.first_rows() if not row.label.isdecimal())
        if difference := rivals.contradiction(named, labels):
            raise ReadError(f"the file beside an image {difference}; pack them as a tar file, or {rivals.BY_FOLDERS}")

    def _one_for_each_split(self, manifests: list[str]) -> list[str]:
        for split, count in Counter(splits.SPLITS.get(_split_word(name) or "") for name in manifests).items():
            same = [name for name in manifests if splits.SPLITS.get(_split_word(name) or "") == split]
            if count > 1 and len({posixpath.basename(name) for name in same}) > 1:
                raise ReadError(f"{self._tree.location()} has the manifests {names.some(same)}; give one of them")
        return manifests

    def _by_manifests(self, manifests: list[str], required: Iterable[str] = ()) -> Iterator[Row]:
        for name in required:
            if name not in manifests:
                if splits.split_of(_split_word(name) or "") == splits.TRAIN:  # or another split would be taught
                    raise ReadError(f"the training split has no labels: none came from {self._unfit[name]}")
                self._notes.say(f"No labels came from {self._unfit[name]}")
        self._notes.say(f"The labels come from {names.some(manifests)}")
        listed, previous = 0, None
        for name in manifests:
            manifest = self._manifest(name, self._notes)
            for row in manifest.rows():
                listed, previous, self.name = listed + (row.name != previous), row.name, manifest.layout
                yield row._replace(split=row.split or _split_word(name))
        if (unlisted := self._listing.counts["image"] - listed) > 0 and self.name == "manifest":
            self._notes.say(f"Passing over {unlisted} images that no manifest lists")


def _split_word(manifest: str) -> str | None:
    return splits.word_in(names.stem(manifest)) or splits.word_above(manifest, "")
