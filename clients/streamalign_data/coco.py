"""COCO's annotations for object detection. Each box is a sample."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat

from streamalign_data.boxes import Box
from streamalign_data.errors import ReadError
from streamalign_data.items import Row
from streamalign_data.notes import Notes


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Category(BaseModel):
    id: int | str
    name: str | int


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool | None = False


class _Document(BaseModel):
    images: list[_Image] = Field(fail_fast=True)
    categories: list[_Category] = Field(fail_fast=True)
    annotations: list[_Annotation] = Field(fail_fast=True)


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def rows(document: dict[str, Any], notes: Notes) -> Iterator[Row]:
    parsed = _Document.model_validate(document)
    images = {str(image.id): image for image in parsed.images}
    labels = {str(category.id): str(category.name).strip() for category in parsed.categories}
    if len(images) < len(parsed.images) or len(labels) < len(parsed.categories):
        raise ReadError("two of its images or categories have the same id; give each its own")
    bare = dict(images)
    for at, each in enumerate(parsed.annotations):
        image, label = images.get(str(each.image_id)), labels.get(str(each.category_id))
        if not image or not label:
            lacking = f"category {each.category_id!r}" if image else f"image {each.image_id!r}"
            raise ReadError(f"annotations.{at} names the {lacking}, which the file does not have")
        bare.pop(str(image.id), None)
        if each.iscrowd:
            notes.pass_over("boxes around crowds", f"one in {image.file_name}")
        elif min(each.bbox[2:]) <= 0:
            notes.pass_over("empty boxes", f"one in {image.file_name}")
        else:
            yield Row(image.file_name, label, box=Box(*each.bbox, image.width or 0, image.height or 0))
    for image in bare.values():
        notes.pass_over("images with no box", image.file_name)
