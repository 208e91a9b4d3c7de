"""YOLO: a text file for each image, with a line for each box or polygon, and one file that names the classes."""

import itertools
import math
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import yaml

from streamalign_data import names
from streamalign_data.annotations import Annotated
from streamalign_data.errors import NoLabelsError, ReadError
from streamalign_data.listing import Listing
from streamalign_data.notes import Notes
from streamalign_data.shapes import Box, Shape
from streamalign_data.trees import Tree

_CLASS_LIST = re.compile(r".*\.(ya?ml|names)|(.*/)?(classes\.txt|_darknet\.labels)", re.IGNORECASE)
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+-?[.,]?\d[\d.,e-]*){4}", re.IGNORECASE)
_LOOKED_AT = 1000


def is_class_list(name: str) -> bool:
    return bool(_CLASS_LIST.fullmatch(name))


def is_label_file(tree: Tree, name: str) -> bool:
    return bool(_LINE.match(tree.read(name)))


def class_lists(listing: Listing) -> list[str]:
    """One for each YOLO set in the tree. Where nothing names the classes, a label file stands for the set."""
    if not any(names.ends(name, (".txt",)) for name in listing.of_kind("other")):
        return []
    files = (file for _, file in _pairs(listing) if file)
    first = next((file for file in itertools.islice(files, _LOOKED_AT) if is_label_file(listing.tree, file)), None)
    if first is None:
        return []
    found: list[str] = []
    for name in sorted(filter(is_class_list, listing.of_kind("other")), key=lambda name: (name.count("/"), name[-1])):
        is_config = names.ends(name, (".yaml", ".yml")) and b"names" not in listing.tree.read(name)
        if not is_config and not any(name.startswith(_folder(each)) for each in found):
            found.append(name)
    return found or [first]


def annotated(listing: Listing, class_list: str, notes: Notes) -> list[Annotated]:
    is_named = is_class_list(class_list)
    settings = _settings(class_list, _text(listing, class_list)) if is_named else {}
    classes, found = settings.get("names"), []
    if not is_named:
        notes.say("The labels are YOLO's class numbers, since no data.yaml or classes.txt names them")
    for image, file in _pairs(listing):
        if is_named and not (file or image).startswith(_folder(class_list)):
            continue
        if not file:
            notes.pass_over("images with no label file", image)
            continue
        found.append(Annotated(image, [], []))
        for number, line in enumerate(_text(listing, file).splitlines(), start=1):
            if line.strip():
                try:
                    found[-1].shapes.append(_shape(line, classes, "kpt_shape" in settings))
                except ValueError as error:
                    raise ReadError(f"line {number} of {file} {error}") from error
    return found


def _shape(line: str, classes: dict[int, str] | None, has_keypoints: bool) -> Shape:
    try:
        index, *numbers = map(float, line.replace(",", ".").split())
    except ValueError:
        index, numbers = 0, []
    numbers = numbers[:4] if has_keypoints else numbers[: len(numbers) // 2 * 2]  # a confidence may follow
    if len(numbers) < 4 or not index.is_integer() or not all(math.fabs(each - 0.5) < 1.5 for each in numbers):
        raise ValueError("is not a class number with a box or polygon in shares of the image, as in 0 0.5 0.5 0.2 0.1")
    if classes is not None and index not in classes:
        raise ValueError(f"has the class {index:g}, which has no name")
    label = f"{index:g}" if classes is None else classes[int(index)]
    if len(numbers) == 4:
        x, y, width, height = numbers
        return Shape(label, Box(x - width / 2, y - height / 2, width, height, 1, 1))
    points = list(zip(numbers[::2], numbers[1::2], strict=True))
    return Shape(label, Box.around(points, 1), points)


def _settings(name: str, text: str) -> dict[str, Any]:
    if not names.ends(name, (".yaml", ".yml")):
        return {"names": dict(enumerate(line.strip() for line in text.splitlines() if line.strip()))}
    try:
        settings = yaml.load(text, yaml.BaseLoader)  # all is text, so a class `no` does not become False
    except yaml.YAMLError as error:
        raise ReadError(f"it is not valid YAML: {' '.join(str(error).split())}") from error
    given = settings.get("names") if isinstance(settings, dict) else None
    if not isinstance(given, list | dict):
        raise NoLabelsError("it has no list of `names`")
    pairs = given.items() if isinstance(given, dict) else enumerate(given)
    return {**settings, "names": {int(index): str(label).strip() for index, label in pairs}}


def _pairs(listing: Listing) -> Iterator[tuple[str, str | None]]:
    """Each image with its label file, which is beside it, or in `labels` where the image is in `images`."""
    for image in listing.of_kind("image"):
        beside = posixpath.splitext(image)[0]
        apart = (re.sub(r"^(.*/)?images/", rf"\1{each}/", beside, flags=re.IGNORECASE) for each in ("labels", "Labels"))
        files = (file for stem in (*apart, beside) for file in listing.with_stem(stem, "other"))
        yield image, next((file for file in files if names.ends(file, (".txt",))), None)


def _text(listing: Listing, name: str) -> str:
    try:
        return listing.tree.read(name).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ReadError(f"{listing.tree.location(name)} is not UTF-8; save it as that") from error


def _folder(name: str) -> str:
    return posixpath.join(posixpath.dirname(name), "")
