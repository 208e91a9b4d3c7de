"""COCO's annotations. One with no box labels its whole image, as in camera-trap surveys."""

from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, field_validator

from streamalign_data.annotations import Annotated
from streamalign_data.errors import ReadError
from streamalign_data.notes import Notes
from streamalign_data.shapes import Box, Point, Shape

_POLYGONS = TypeAdapter(list[list[FiniteFloat]])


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
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    segmentation: Any = None
    iscrowd: bool | None = False

    @field_validator("bbox", mode="before")
    @classmethod
    def _empty_is_none(cls, bbox: object) -> object:
        return bbox or None

    def polygons(self) -> list[list[Point]]:
        """Run lengths are left to the box."""
        lists = _POLYGONS.validate_python(self.segmentation) if isinstance(self.segmentation, list) else []
        return [list(zip(each[::2], each[1::2], strict=False)) for each in lists if len(each) >= 6]


class _Document(BaseModel):
    images: list[_Image] = Field(fail_fast=True)
    categories: list[_Category] = Field(fail_fast=True)
    annotations: list[_Annotation] = Field(fail_fast=True)


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def annotated(document: dict[str, Any], inspects: bool, notes: Notes) -> list[Annotated]:
    parsed, info = _Document.model_validate(document), document.get("info")
    # Label Studio states the size of a photo as it is stored, and draws on it upright.
    is_upright = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    images = {str(image.id): image for image in parsed.images}
    labels = {str(category.id): str(category.name).strip() for category in parsed.categories}
    if len(images) < len(parsed.images) or len(labels) < len(parsed.categories):
        raise ReadError("two of its images or categories have the same id; give each its own")
    found = {image.file_name: Annotated(image.file_name, [], []) for image in parsed.images}
    unusable = set()
    for at, each in enumerate(parsed.annotations):
        image, label = images.get(str(each.image_id)), labels.get(str(each.category_id))
        if not image or not label:
            lacking = f"category {each.category_id!r}" if image else f"image {each.image_id!r}"
            raise ReadError(f"annotations.{at} has the {lacking}, which the file does not name")
        polygons = each.polygons() if inspects or not each.bbox else []
        points = [point for polygon in polygons for point in polygon]
        bbox = each.bbox or (Box.around(points, 0)[:4] if points else None)
        if not bbox:
            found[image.file_name].labels.append(label)
        elif min(bbox[2:]) <= 0 or (each.iscrowd and not inspects):
            notes.pass_over("boxes around crowds" if each.iscrowd else "empty boxes", f"one in {image.file_name}")
            unusable.add(image.file_name)
        else:
            box = Box(*bbox, image.width or 0, image.height or 0, is_upright)
            found[image.file_name].shapes.extend(Shape(label, box, polygon) for polygon in polygons or [[]])
    return [each for each in found.values() if each.labels or each.shapes or each.name not in unusable]
