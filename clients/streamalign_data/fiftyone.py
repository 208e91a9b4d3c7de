"""FiftyOne's `labels.json`, for classification and detection. It names each image without its extension."""

from typing import Any

from pydantic import BaseModel, FiniteFloat

from streamalign_data.annotations import Annotated
from streamalign_data.errors import ReadError
from streamalign_data.notes import Notes
from streamalign_data.shapes import Box, Shape


class _Target(BaseModel):
    label: int | str
    bounding_box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None


class _Document(BaseModel):
    classes: list[str] | None = None
    labels: dict[str, int | str | _Target | list[int | str | _Target] | None]

    def name_of(self, label: int | str) -> str:
        if not self.classes or (isinstance(label, str) and (label in self.classes or not label.isdecimal())):
            return str(label).strip()
        if not 0 <= int(label) < len(self.classes):
            raise ReadError(f"it has the label {label}, and only {len(self.classes)} classes")
        return self.classes[int(label)].strip()


def is_fiftyone(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("labels"), dict)


def annotated(document: dict[str, Any], notes: Notes) -> list[Annotated]:
    parsed, found = _Document.model_validate(document), []
    for name, said in parsed.labels.items():
        if said is None:
            notes.pass_over("images with no label", name)
            continue
        found.append(image := Annotated(name, [], []))
        for each in said if isinstance(said, list) else [said]:
            target = each if isinstance(each, _Target) else _Target(label=each)
            if target.bounding_box:
                image.shapes.append(Shape(parsed.name_of(target.label), Box(*target.bounding_box, 1, 1)))
            else:
                image.labels.append(parsed.name_of(target.label))
    return found
