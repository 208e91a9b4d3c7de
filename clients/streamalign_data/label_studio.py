"""Label Studio's exports: JSON, with a task's annotations inside it, and JSON-MIN and CSV, with a row for each."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, FiniteFloat

from streamalign_data import columns, names
from streamalign_data.boxes import Box
from streamalign_data.errors import ReadError
from streamalign_data.items import Row
from streamalign_data.notes import Notes
from streamalign_data.options import Reading

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "history"}


class _Value(BaseModel):
    """What one control says. A rectangle is in percent of the image, and turns clockwise about its first corner."""

    choices: list[str] = []
    taxonomy: list[list[str]] = []
    rectanglelabels: list[str] = []
    x: FiniteFloat | None = None
    y: FiniteFloat = 0
    width: FiniteFloat = 0
    height: FiniteFloat = 0
    rotation: FiniteFloat = 0
    original_width: FiniteFloat = 1
    original_height: FiniteFloat = 1

    def labels(self) -> list[str]:
        return [*self.choices, *(leaf for path in self.taxonomy for leaf in path[-1:]), *self.rectanglelabels]

    def box(self) -> Box | None:
        """The upright box around the rectangle."""
        if self.x is None:
            return None
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        aspect = (self.original_width or 1) / (self.original_height or 1)
        corners = [(across, down) for across in (0, self.width) for down in (0, self.height)]
        xs = [self.x + across * cos - down * sin / aspect for across, down in corners]
        ys = [self.y + across * sin * aspect + down * cos for across, down in corners]
        return Box(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys), 100, 100)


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


def is_task(record: Collection[str]) -> bool:
    return "data" in record and "annotations" in record


def is_flat(header: Collection[str]) -> bool:
    return {"annotationid", "annotator"} <= set(map(columns.plain, header))


def rows(records: Iterable[dict[str, Any]], reading: Reading, notes: Notes) -> Iterator[Row]:
    opinions: dict[str, list[list[_Value]]] = {}  # for each image, what each annotation says
    controls: set[str] = set()
    for record in records:
        image, annotations = _task(record, reading) if is_task(record) else _flat(record, reading)
        said = opinions.setdefault(image.strip(), [])
        for annotation in annotations:
            used = {
                control: labeled
                for control, values in annotation.items()
                if reading.label_column in (None, control) and (labeled := [each for each in values if each.labels()])
            }
            controls |= used.keys()
            said += used.values()
    if len(controls) > 1:
        raise ReadError(f"it has labels for {names.some(controls)}; choose with --label-column")
    for image, said in opinions.items():
        if not said:
            notes.pass_over("tasks with no choice or labeled rectangle", image)
        elif len({frozenset(label for value in values for label in value.labels()) for values in said}) > 1:
            notes.pass_over("tasks whose annotations disagree", image)
        else:
            for value in said[-1]:
                if len(value.labels()) > 1 or (value.x is None and len(said[-1]) > 1):
                    notes.pass_over("images with several labels", image)
                else:
                    yield Row(image, value.labels()[0].strip(), box=value.box())


def _task(record: dict[str, Any], reading: Reading) -> tuple[str, list[dict[str, list[_Value]]]]:
    task = _Task.model_validate(record)
    done = [each for each in task.annotations if not each.was_cancelled]
    annotations = []
    for annotation in [each for each in done if each.ground_truth] or done:
        values: dict[str, list[_Value]] = {}
        for result in annotation.result:
            size = result.model_dump(include={"original_width", "original_height"}, exclude_none=True)
            values.setdefault(result.from_name, []).append(_Value.model_validate(result.value | size))
        annotations.append(values)
    return str(task.data[_image_field(task.data, reading)]), annotations


def _flat(record: dict[str, Any], reading: Reading) -> tuple[str, list[dict[str, list[_Value]]]]:
    """A row does not say which columns are labels, and which came with the task."""
    image = _image_field(record, reading)
    header = [name for name in record if name != image and columns.plain(name) not in _BOOKKEEPING]
    at = columns.find("label", header, reading.label_column)
    controls = header if at is None else [header[at]]
    if at is None and reading.label_column:
        controls = []  # JSON-MIN leaves the column out of a task that lacks it
    return str(record[image]), [{reading.label_column or name: _values(record[name])} for name in controls]


def _values(cell: Any) -> list[_Value]:
    if isinstance(cell, str) and (cell := cell.strip()).startswith(('{"', '[{"', '["')):
        cell = json.loads(cell)
    return [
        _Value.model_validate(each) if isinstance(each, dict) else _Value(choices=[str(each)])
        for each in (cell if isinstance(cell, list) else [cell])
        if each not in (None, "")
    ]


def _image_field(data: dict[str, Any], reading: Reading) -> str:
    fields = list(data)
    if (at := columns.find("path", fields, reading.path_column)) is not None:
        return fields[at]
    found = [name for name, value in data.items() if names.ends(unquote(str(value).strip()), names.IMAGES)]
    if len(found) != 1 or reading.path_column:
        raise ReadError(f"it is unclear which of {names.some(fields)} is the image; choose with --path-column")
    return found[0]
