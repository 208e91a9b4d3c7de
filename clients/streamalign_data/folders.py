"""Which folders are classes, which are splits, and which only hold the others."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamalign_data import names, splits
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.masks import DEPTH_MAP, MASK
from streamalign_data.notes import Notes
from streamalign_data.options import Reading

_OCCASION = re.compile(
    r"(19|20)\d\d([\d_.T -]*\d)?|(batch|cam|camera|day|week|line|lot|run|session|shard|shift)[ _-]?\d+", re.IGNORECASE
)
_TRUTH = re.compile(r"ground[ _-]?truths?", re.IGNORECASE)
_DEPTHS = re.compile(r"xyz|depths?|depth[ _-]?maps?|disparity|normals|point[ _-]?clouds?", re.IGNORECASE)


@dataclass
class _Node:
    images: int = 0
    children: dict[str, "_Node"] = field(default_factory=dict)

    def total(self) -> int:
        return self.images + sum(child.total() for child in self.children.values())

    def has_classes(self) -> bool:
        return any(could_be_class(name) or child.has_classes() for name, child in self.children.items())


class _Place(NamedTuple):
    """A folder with images in it."""

    path: tuple[str, ...] = ()
    levels: tuple[int, ...] = ()  # the parts of `path` that are not splits
    split: str | None = None

    def has_split_below(self, depth: int) -> bool:
        return len(self.path) - self.levels[depth] > len(self.levels) - depth

    def below(self, depth: int) -> list[int]:
        """The levels under the `depth`-th whose folders could be classes."""
        return [level for level in self.levels[depth + 1 :] if could_be_class(self.path[level])]

    def classes_from(self, level: int) -> list[str]:
        inner = (self.path[each] for each in self.levels if each > level)
        return [self.path[level], *filter(could_be_class, inner)]


class ClassFolders:
    """`counts` has the images directly in each folder. `packed` says that a single top folder is only a wrapper."""

    def __init__(self, counts: Mapping[str, int], location: str, reading: Reading, packed: bool, notes: Notes) -> None:
        self._counts, self._location, self._reading, self._packed = counts, location, reading, packed
        self._notes, self._root = notes, _Node()
        self.mask_folders: list[str] = []
        for folder, count in counts.items():
            node = self._root
            for part in filter(None, folder.split("/")):
                node = node.children.setdefault(part, _Node())
            node.images = count

    def labels(self) -> dict[str, tuple[str, str | None]]:
        """The class and the split of each folder that has a class."""
        places, found = list(self._places(self._root, _Place())), {}
        given = max(self._reading.label_level or 0, 0)
        depth = 0 if given else self._wrappers(places)
        innermost = self._reading.label_level == -1
        if not (self._reading.label_level or self._reading.nested):
            innermost = self._is_taxonomy(places, depth)
            if not innermost:
                self._check_level(places, depth)
        for place in places:
            folder, level = "/".join(place.path), given - 1 if given else next(iter(place.levels[depth:]), None)
            if level is not None and level < len(place.path):
                found[folder] = place.split, tuple(place.classes_from(level))
            else:
                hint = " (if that split is a class, pass --label-level)" if place.split else ""
                self._notes.pass_over(
                    f"images outside any class folder{hint}", f"in {folder or self._location}", self._counts[folder]
                )
        if not found:
            raise self._no_labels()
        if not self._reading.nested:
            return {folder: (path[-1 if innermost else 0], split) for folder, (split, path) in found.items()}
        # A class that lies under other parents in the test split is still the class that is taught.
        taught = {path[-1]: path for split, path in found.values() if split == splits.TRAIN}
        taught = taught if _have_own_names(set(found.values())) else {}
        return {folder: (names.nested(taught.get(path[-1], path)), split) for folder, (split, path) in found.items()}

    def _places(self, node: _Node, place: _Place) -> Iterator[_Place]:
        if node.images:
            yield place
        level = len(place.path)
        are_classes = level + 1 == self._reading.label_level
        masks = set() if are_classes or self._reading.keep_masks else _mask_folders(node, level)
        kept = [name.casefold() for name in self._reading.keep_folder]
        unlabeled = {name for name in node.children if names.is_unlabeled(name) and name.casefold() not in kept}
        children = {name: child for name, child in node.children.items() if name not in masks | unlabeled}
        found = {} if are_classes else self._splits(children, place)
        for name, child in node.children.items():
            path = (*place.path, name)
            folder = "/".join(path)
            if name in masks:
                self.mask_folders += [folder] if names.is_masks(name) else []
                self._notes.pass_over(MASK if names.is_masks(name) else DEPTH_MAP, f"in {folder}", child.total())
            elif name in unlabeled:
                what = "unlabeled or deleted images (if the folder is a class, pass its name as --keep-folder)"
                self._notes.pass_over(what, f"in {folder}", child.total())
            elif name in found:
                yield from self._places(child, _Place(path, place.levels, found[name]))
            elif splits.TRAIN in map(splits.split_of, found.values()):
                self._notes.pass_over("images that are in no split", f"in {folder}", child.total())
            else:
                yield from self._places(child, _Place(path, (*place.levels, level), place.split))

    def _splits(self, children: Mapping[str, _Node], place: _Place) -> dict[str, str]:
        words = splits.among(children)
        found = {name: splits.SPLITS[word] for name, word in words.items()}
        others = {name: child for name, child in children.items() if name not in found}
        if place.split:  # only as in train/train/cat, where an archive was unpacked into a folder of its own name
            return {name: place.split for name in children if len(children) == 1 and name == place.path[-1]}
        qualified = {
            name: name.lower() for name, each in others.items() if splits.split_of(name) and each.has_classes()
        }
        if {splits.TRAIN} < set(map(splits.split_of, (found | qualified).values())):
            return found | qualified
        for name, word in words.items():
            child = children[name]
            if word in splits.ALSO_CLASSES:
                if not (child.children.keys() & others.keys() if others else child.has_classes()):
                    del found[name]
            elif found[name] == splits.TRAIN and others:
                if child.has_classes() and not any(other.has_classes() for other in others.values()):
                    level = len(place.path) + 1
                    if not self._reading.label_level:
                        raise self._doubt({level: list(children), level + 1: list(child.children)})
                else:
                    del found[name]
        return found

    def _wrappers(self, places: list[_Place]) -> int:
        """How many folders that are not splits lie above the classes."""
        depth = 0
        while places := [place for place in places if len(place.levels) > depth]:
            top, *others = {place.path[place.levels[depth]] for place in places}
            holds_splits = any(place.has_split_below(depth) for place in places)
            is_packing = self._packed and not depth and any(place.below(depth) for place in places)
            if others or not (names.is_container(top) or holds_splits or is_packing):
                if depth:
                    wrapper = "/".join(places[0].path[level] for level in places[0].levels[:depth])
                    self._notes.say(f"The classes are the folders inside {wrapper}, such as {min([top, *others])!r}")
                return depth
            depth += 1
        raise self._no_labels()

    def _is_taxonomy(self, places: list[_Place], depth: int) -> bool:
        """Groups within groups, to uneven depths, with images only in the innermost, whose names all differ."""
        places = [place for place in places if len(place.levels) > depth]
        classes = {(place.split, tuple(place.classes_from(place.levels[depth]))) for place in places}
        paths = {path for _, path in classes}
        lengths, parents = set(map(len, paths)), {path[:end] for path in paths for end in range(len(path))}
        is_plain = all(could_be_class(path[0]) for path in paths) and not paths & parents
        if not is_plain or len(lengths) < 2 or min(lengths) < 2 or not _have_own_names(classes):
            return False
        example = min("/".join(path) for path in paths if len(path) == max(lengths))
        self._notes.say(f"The classes are the innermost folders, such as {example}; see --nested and --label-level")
        return True

    def _check_level(self, places: list[_Place], depth: int) -> None:
        """The classes are the top folders, unless those below them are as likely."""
        places = [place for place in places if len(place.levels) > depth]
        tops = {place.path[place.levels[depth]] for place in places}
        nested = [(place, below[0]) for place in places if (below := place.below(depth))]
        pairs = {(place.path[place.levels[depth]], place.path[level]) for place, level in nested}
        subfolders = Counter(subfolder for _, subfolder in pairs)
        repeated = len(subfolders) > 1 and max(subfolders.values()) > 1
        whole_sets = any(place.has_split_below(depth) for place, _ in nested)
        odd_names = not all(could_be_class(top) for top, _ in pairs)
        if pairs and (len(tops) == 1 or repeated or whole_sets or odd_names):
            place, level = nested[0]
            raise self._doubt({place.levels[depth] + 1: list(tops), level + 1: list(subfolders)})
        if len(subfolders) > 1:
            self._notes.say(
                f"Subfolders such as {'/'.join(min(pairs))} are not classes; see --nested and --label-level"
            )

    def _doubt(self, choices: Mapping[int, list[str]]) -> ReadError:
        options = " or ".join(f"--label-level {level} for {names.some(found)}" for level, found in choices.items())
        return ReadError(f"it is unclear which folders of {self._location} are the classes; pass {options}")

    def _no_labels(self) -> NoLabelsError:
        fix = "give a manifest, or a folder with a subfolder for each class"
        if folders := names.some(filter(None, self._counts)):
            fix += f", or pass --label-level if {folders} are classes"
        return NoLabelsError(f"{self._location} has no labeled images; {fix}")


def could_be_class(name: str) -> bool:
    return not names.is_container(name) and not _OCCASION.fullmatch(name)


def _have_own_names(classes: set[tuple[str | None, tuple[str, ...]]]) -> bool:
    """Whether, within each split, the last part of a path is enough to tell it."""
    return len({(split, path[-1]) for split, path in classes}) == len(classes)


def _mask_folders(node: _Node, level: int) -> set[str]:
    """And those of depth maps. `mask` can be a class too, so they must lie beside the photos."""
    found = {name for name in node.children if names.is_masks(name) or _DEPTHS.fullmatch(name)}
    others = node.children.keys() - found
    beside_folder = any(names.is_container(name) or splits.word_of(name) == splits.TEST for name in others)
    beside_files = level > 0 and not others and all(node.images >= node.children[name].images / 2 for name in found)
    return found if beside_folder or (node.images and beside_files) else set(filter(_TRUTH.fullmatch, found))
