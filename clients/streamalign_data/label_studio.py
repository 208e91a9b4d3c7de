"""Label Studio's exports: JSON, with a task's annotations inside it, and JSON-MIN and CSV, with a row for each."""

import json
import math
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, FiniteFloat

from streamalign_data import columns, names
from streamalign_data.annotations import Annotated
from streamalign_data.errors import ReadError
from streamalign_data.notes import Notes
from streamalign_data.options import Reading
from streamalign_data.shapes import Box, Shape

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "history"}


class _Value(BaseModel):
    """What one control says. Places are in percent of the image, and turn clockwise about `x`, `y`."""

    choices: list[str] = []
    taxonomy: list[list[str]] = []
    labels: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    brushlabels: list[str] = []
    x: FiniteFloat = 0
    y: FiniteFloat = 0
    width: FiniteFloat = 0
    height: FiniteFloat = 0
    radiusX: FiniteFloat = 0
    radiusY: FiniteFloat = 0
    rotation: FiniteFloat = 0
    points: list[tuple[FiniteFloat, FiniteFloat]] = []
    rle: list[int] = []
    original_width: FiniteFloat = 1
    original_height: FiniteFloat = 1

    def said(self) -> list[str]:
        drawn = [*self.labels, *self.rectanglelabels, *self.polygonlabels, *self.ellipselabels, *self.brushlabels]
        return [each.strip() for each in (*self.choices, *map(names.nested, self.taxonomy), *drawn)]

    def shape(self) -> Shape | None:
        if self.rle:
            return Shape(brush=(int(self.original_width), int(self.original_height), self.rle))
        if len(self.points) > 2:
            return Shape(box=Box.around(self.points, 100), polygon=self.points)
        if not (self.width and self.height) and not self.radiusX:
            return None
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        aspect = (self.original_width or 1) / (self.original_height or 1)
        corners = [
            (self.x + across * cos - down * sin / aspect, self.y + across * sin * aspect + down * cos)
            for across in (-self.radiusX, self.radiusX or self.width)
            for down in (-self.radiusY, self.radiusY or self.height)
        ]
        return Shape(box=Box.around(corners, 100))


class _Result(BaseModel):
    from_name: str = ""
    value: dict[str, Any] = {}
    original_width: FiniteFloat | None = None
    original_height: FiniteFloat | None = None


class _Annotation(BaseModel):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


Opinion = dict[str, list[_Value]]  # one annotation, by control


def is_task(record: Collection[str]) -> bool:
    return "data" in record and "annotations" in record


def is_flat(header: Collection[str]) -> bool:
    return {"annotationid", "annotator"} <= set(map(columns.plain, header))


def opinions(records: Sequence[dict[str, Any]], reading: Reading) -> dict[str, list[Opinion]]:
    """Each task's image, with its annotations."""
    found: dict[str, list[Opinion]] = {}
    controls = _flat_controls([record for record in records if not is_task(record)], reading)
    for record in records:
        image, said = _task(record, reading) if is_task(record) else _flat(record, controls, reading)
        found.setdefault(image.strip(), []).extend(said)
    return found


def annotated(
    tasks: dict[str, list[Opinion]], reading: Reading, notes: Notes, has_outlines: bool = False
) -> list[Annotated]:
    """`has_outlines` says that annotators could draw, even if none did in these tasks."""
    labeling = {
        (control, bool(value.shape()))
        for said in tasks.values()
        for opinion in said
        for control, values in opinion.items()
        for value in values
        if value.said()
    }
    # An inspection model can use one control for the whole image and others for its defects.
    rivals = {control for control, is_drawn in labeling if not (reading.good and is_drawn)}
    if len(rivals) > 1 and not reading.label_column:
        raise ReadError(f"it has labels for {names.some(rivals)}; choose with --label-column")
    is_outlined, found = has_outlines or any(is_drawn for _, is_drawn in labeling), []
    for image, said in tasks.items():
        views = [_view(image, opinion, reading) for opinion in said]
        if not (reading.good and is_outlined):  # there an annotation with nothing in it says that the part is sound
            views = [view for view in views if view.labels or view.shapes]
        if not views:
            notes.pass_over("tasks with no choice or labeled outline", image)
        elif len({frozenset([*view.labels, *(shape.label for shape in view.shapes)]) for view in views}) > 1:
            notes.pass_over("tasks whose annotations disagree", image)
        else:
            found.append(views[-1])
    return found


def _view(image: str, opinion: Opinion, reading: Reading) -> Annotated:
    """A control that only draws, and one that only labels, give the same outline twice."""
    labels: list[str] = []
    outlines: dict[str, tuple[Shape, list[str]]] = {}
    for control, values in opinion.items():
        for value in values:
            is_chosen = columns.plain(reading.label_column or control) == columns.plain(control)
            if (shape := value.shape()) is None:
                labels += value.said() if is_chosen else []
            elif is_chosen or reading.good:
                outlines.setdefault(repr((shape, value.rotation)), (shape, []))[1].extend(value.said())
    if any(len(set(said)) > 1 for _, said in outlines.values()) and not reading.good:
        return Annotated(image, [label for _, said in outlines.values() for label in said], [])
    shapes = [shape._replace(label=said[0]) if said else shape for shape, said in outlines.values()]
    return Annotated(image, labels, shapes)


def _task(record: dict[str, Any], reading: Reading) -> tuple[str, list[Opinion]]:
    task = _Task.model_validate(record)
    done = [each for each in task.annotations if not each.was_cancelled]
    said = []
    for annotation in [each for each in done if each.ground_truth] or done:
        values: Opinion = {}
        for result in annotation.result:
            size = result.model_dump(include={"original_width", "original_height"}, exclude_none=True)
            values.setdefault(result.from_name, []).append(_Value.model_validate(result.value | size))
        said.append(values)
    return str(task.data[image_field(task.data, reading)]), said


def _flat(record: dict[str, Any], controls: list[str], reading: Reading) -> tuple[str, list[Opinion]]:
    said = [{name: _values(record.get(name)) for name in controls}] if _is_annotated(record) else []
    return str(record[image_field(record, reading)]), said


def _flat_controls(records: Sequence[dict[str, Any]], reading: Reading) -> list[str]:
    """A row has its task's imported data beside the annotator's answers, and does not say which is which."""
    header: dict[str, None] = {}
    imported: set[str] = set()
    for record in records:
        image, keys = image_field(record, reading), list(record)
        header |= {name: None for name in keys if name != image and columns.plain(name) not in _BOOKKEEPING}
        if not _is_annotated(record):
            imported |= {name for name, cell in record.items() if cell not in (None, "")}
        if "id" in keys and "annotator" in keys[keys.index("id") + 2 :]:  # JSON-MIN has data, id, answers, annotator
            imported |= set(keys[: keys.index("id")])
    if records and reading.label_column:
        if (at := columns.find("label", list(header), reading.label_column)) is None:
            raise ReadError(f"it has no column {reading.label_column!r}, only {names.some(header)}")
        return [list(header)[at]]
    return [name for name in header if name not in imported] or list(header)


def _is_annotated(record: dict[str, Any]) -> bool:
    return any(cell not in (None, "") for name, cell in record.items() if columns.plain(name) == "annotationid")


def _values(cell: Any) -> list[_Value]:
    if isinstance(cell, str) and (cell := cell.strip()).startswith(('{"', '[{"', '["')):
        cell = json.loads(cell)
    return [
        _Value.model_validate(each) if isinstance(each, dict) else _Value(choices=[str(each)])
        for each in (cell if isinstance(cell, list) else [cell])
        if each not in (None, "")
    ]


def image_field(data: dict[str, Any], reading: Reading) -> str:
    fields = list(data)
    if (at := columns.find("path", fields, reading.path_column)) is not None:
        return fields[at]
    found = [name for name, value in data.items() if names.ends(unquote(str(value).strip()), names.IMAGES)]
    if len(found) != 1 or reading.path_column:
        raise ReadError(f"it is unclear which of {names.some(fields)} is the image; choose with --path-column")
    return found[0]
