"""Which folders are classes, which are splits, and which only hold the others."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamalign_data import names, splits
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.notes import Notes
from streamalign_data.options import Reading

_CONTAINER = re.compile(
    r"((all|my|raw|jpeg|labell?ed)[ _-]?)?(images?|imgs?|photos|pictures|pics|frames|files|data|data[ _-]?sets?)",
    re.IGNORECASE,
)
_OCCASION = re.compile(
    r"(19|20)\d\d([\d_.T -]*\d)?|(batch|cam|camera|day|week|line|lot|run|session|shard|shift)[ _-]?\d+", re.IGNORECASE
)
_TRUTH = re.compile(r"ground[ _-]?truths?", re.IGNORECASE)
_MASKS = re.compile(r"masks?|gt|labels|annotations|segmentations?", re.IGNORECASE)  # `mask` can be a class too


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


class ClassFolders:
    """`counts` has the images directly in each folder. `packed` says that a single top folder is only a wrapper."""

    def __init__(self, counts: Mapping[str, int], location: str, reading: Reading, packed: bool, notes: Notes) -> None:
        self._counts, self._location, self._reading, self._packed, self._notes = (
            counts,
            location,
            reading,
            packed,
            notes,
        )

    def labels(self) -> dict[str, tuple[str, str | None]]:
        """The class and the split of each folder that has a class."""
        root = _Node()
        for folder, count in self._counts.items():
            node = root
            for part in filter(None, folder.split("/")):
                node = node.children.setdefault(part, _Node())
            node.images = count
        places, labels = list(self._places(root, _Place())), {}
        given = self._reading.label_level
        depth = 0 if given else self._class_depth(places)
        for place in places:
            folder, level = "/".join(place.path), given - 1 if given else next(iter(place.levels[depth:]), None)
            if level is not None and level < len(place.path):
                labels[folder] = place.path[level], place.split
            else:
                hint = " (if that split is a class, pass --label-level)" if place.split else ""
                self._notes.pass_over(
                    f"images outside any class folder{hint}", f"in {folder or self._location}", self._counts[folder]
                )
        if not labels:
            raise self._no_labels()
        return labels

    def _places(self, node: _Node, place: _Place) -> Iterator[_Place]:
        if node.images:
            yield place
        level = len(place.path)
        are_classes = level + 1 == self._reading.label_level
        masks = set() if are_classes or self._reading.keep_masks else _mask_folders(node)
        children = {name: child for name, child in node.children.items() if name not in masks}
        found = {} if are_classes else self._splits(children, place)
        for name, child in node.children.items():
            path = (*place.path, name)
            if name in masks:
                self._notes.pass_over("masks (--keep-masks takes them)", f"in {'/'.join(path)}", child.total())
            elif name in found:
                yield from self._places(child, _Place(path, place.levels, found[name]))
            elif splits.TRAIN in found.values():
                self._notes.pass_over("images that are in no split", f"in {'/'.join(path)}", child.total())
            else:
                yield from self._places(child, _Place(path, (*place.levels, level), place.split))

    def _splits(self, children: Mapping[str, _Node], place: _Place) -> dict[str, str]:
        words = splits.among(children)
        found = {name: splits.SPLITS[word] for name, word in words.items()}
        others = {name: child for name, child in children.items() if name not in found}
        if place.split:  # only as in train/train/cat, where an archive was unpacked into a folder of its own name
            return {name: place.split for name in children if len(children) == 1 and name == place.path[-1]}
        if {splits.TRAIN} < set(found.values()):
            return found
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

    def _class_depth(self, places: list[_Place]) -> int:
        """How many folders that are not splits lie above the classes."""
        depth = 0
        while places := [place for place in places if len(place.levels) > depth]:
            tops = {place.path[place.levels[depth]] for place in places}
            nested = [(place, below[0]) for place in places if (below := place.below(depth))]
            pairs = {(place.path[place.levels[depth]], place.path[level]) for place, level in nested}
            if len(tops) == 1:
                holds_splits = any(place.has_split_below(depth) for place in places)
                if _CONTAINER.fullmatch(min(tops)) or holds_splits or (pairs and self._packed and not depth):
                    depth += 1
                    continue
            subfolders = Counter(subfolder for _, subfolder in pairs)
            repeated = len(subfolders) > 1 and max(subfolders.values()) > 1
            whole_sets = any(place.has_split_below(depth) for place, _ in nested)
            odd_names = not all(could_be_class(top) for top, _ in pairs)
            if pairs and (len(tops) == 1 or repeated or whole_sets or odd_names):
                place, level = nested[0]
                raise self._doubt({place.levels[depth] + 1: list(tops), level + 1: list(subfolders)})
            if len(subfolders) > 1:
                self._notes.say(f"Subfolders such as {'/'.join(min(pairs))} are not classes; see --label-level")
            if depth:
                wrapper = "/".join(places[0].path[level] for level in places[0].levels[:depth])
                self._notes.say(f"The classes are the folders inside {wrapper}, such as {min(tops)!r}")
            return depth
        raise self._no_labels()

    def _doubt(self, choices: Mapping[int, list[str]]) -> ReadError:
        options = " or ".join(f"--label-level {level} for {names.some(found)}" for level, found in choices.items())
        return ReadError(f"it is unclear which folders of {self._location} are the classes; pass {options}")

    def _no_labels(self) -> NoLabelsError:
        fix = "give a manifest, or a folder with a subfolder for each class"
        if folders := names.some(filter(None, self._counts)):
            fix += f", or pass --label-level if {folders} are classes"
        return NoLabelsError(f"{self._location} has no labeled images; {fix}")


def could_be_class(name: str) -> bool:
    return not _CONTAINER.fullmatch(name) and not _OCCASION.fullmatch(name)


def _mask_folders(node: _Node) -> set[str]:
    beside_images = any(_CONTAINER.fullmatch(name) or splits.word_of(name) == splits.TEST for name in node.children)
    return {name for name in node.children if _TRUTH.fullmatch(name) or (beside_images and _MASKS.fullmatch(name))}
