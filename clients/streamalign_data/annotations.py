"""What outlines mean. To a classifier each is a sample. To an inspection model they mark the defects of one part."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamalign_data.items import Row
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.shapes import Box, Shape

_UNNAMED = "defect"
_PART_SIZED = 0.5  # of a good part's box


class Annotated(NamedTuple):
    """An image that someone has looked at, with the labels of the whole and of its outlines."""

    name: str
    labels: list[str]
    shapes: list[Shape]


def rows(images: Sequence[Annotated], reading: Reading, notes: Notes, has_outlines: bool = False) -> Iterator[Row]:
    are_marks = reading.good and not _outline_parts([shape for each in images for shape in each.shapes], reading)
    is_outlined = has_outlines or any(image.shapes for image in images)
    for image in images:
        if len(set(image.labels)) > 1:
            notes.pass_over("images with several labels", image.name)
        elif are_marks:
            yield from _marked(image, reading, notes, is_outlined)
        else:
            yield from _cropped(image, notes)


def _cropped(image: Annotated, notes: Notes) -> Iterator[Row]:
    if boxed := [shape for shape in image.shapes if shape.box and shape.label]:
        yield from (Row(image.name, shape.label, box=shape.box) for shape in boxed)
    elif image.labels:
        yield Row(image.name, image.labels[0])
    else:
        notes.pass_over("images with no box or label", image.name)


def _marked(image: Annotated, reading: Reading, notes: Notes, is_outlined: bool) -> Iterator[Row]:
    marks = tuple(shape for shape in image.shapes if not reading.is_good(shape.label))
    labels = image.labels or [shape.label for shape in marks or image.shapes if shape.label]
    if labels or marks:
        label = Counter(labels).most_common(1)[0][0] if labels else _UNNAMED
        yield Row(image.name, label, marks=marks)
    elif is_outlined:
        notes.say(f"Images with no outline are taken as {reading.good[0]!r}")
        yield Row(image.name, reading.good[0])
    else:
        notes.pass_over("images with no box or label", image.name)


def _outline_parts(shapes: Sequence[Shape], reading: Reading) -> bool:
    """Where good parts have boxes too, and the others are as large, the boxes are around parts, as on a tray."""
    good, others = (
        [_area(shape.box) for shape in shapes if shape.box and reading.is_good(shape.label) == is_good]
        for is_good in (True, False)
    )
    return bool(good) and statistics.median(others or good) >= _PART_SIZED * statistics.median(good)


def _area(box: Box) -> float:
    return box.width * box.height / (box.across * box.down or 1)
