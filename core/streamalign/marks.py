"""Marks: where a person says that a defect lies, in shares of the upright image. An image's marks travel as JSON."""

import base64
import hashlib
import io
import json
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator, model_validator

from streamalign.errors import InputError, ItemsError
from streamalign.images import MAX_PIXELS, Region, open_image
from streamalign.labels import normalize

Given = Sequence[Mapping[str, Any]] | None  # one image's marks, as a caller gives them
Share = Annotated[float, Field(ge=0, le=1)]

WHOLE = (0.0, 0.0, 1.0, 1.0)
_MOST_MARKS, _MOST_POINTS = 200, 5000
_MASK_SIDE = 1024  # a larger mask is kept at this size or less
_FEW_LEVELS = 16
_STEPS = 4  # along a cell, in drawing a mark
_JUDGED_SIDE, _NEARLY_ALL = 256, 0.9


class Mark(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    box: tuple[Share, Share, Share, Share] | None = None
    polygon: Annotated[list[tuple[Share, Share]], Field(min_length=3, max_length=_MOST_POINTS)] | None = None
    mask: str | None = None
    label: str | None = None

    @field_validator("label", mode="before")
    @classmethod
    def _as_label(cls, label: object) -> str | None:
        return None if label in (None, "") else normalize(label)

    @model_validator(mode="after")
    def _is_one_shape(self) -> Self:
        if sum(each is not None for each in (self.box, self.polygon, self.mask)) != 1:
            raise ValueError("give one of box, polygon and mask")
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise ValueError("give a box as left, top, right and bottom, with left below right and top below bottom")
        return self

    def cover(self, rows: int, columns: int, frame: Region = WHOLE) -> NDArray[np.float32]:
        """The share that it covers of each cell of a grid over `frame`. Even a hairline covers something."""
        if self.mask:
            mask = Image.open(io.BytesIO(base64.b64decode(self.mask))).convert("L")
            box = (frame[0] * mask.width, frame[1] * mask.height, frame[2] * mask.width, frame[3] * mask.height)
        else:
            mask, box = Image.new("L", (_STEPS * columns, _STEPS * rows)), None
            left, top, right, bottom = self.box or WHOLE
            points = np.array(self.polygon or [(left, top), (right, top), (right, bottom), (left, bottom)])
            points = (points - frame[:2]) / np.subtract(frame[2:], frame[:2]) * mask.size
            inward = (points + 1e-3 * (points.mean(0) - points)).clip(-1e5, 1e5)  # an edge on a border stays inside
            ImageDraw.Draw(mask).polygon(inward.ravel().tolist(), 255, 255)
        cells = mask.convert("F").resize((columns, rows), Image.Resampling.BOX, box)
        return np.array(np.asarray(cells) / 255, np.float32)


_MARKS = TypeAdapter[list[Mark]](Annotated[list[Mark], Field(max_length=_MOST_MARKS, fail_fast=True)])


def check_marks(marks: Sequence[Given], count: int) -> tuple[str, ...]:
    """A text for each image: "" for None, which changes nothing, and "[]" for no marks."""
    if isinstance(marks, str | Mapping) or len(marks) != count:
        raise InputError(f"there are {count} images; give a list of marks or null for each", "count_mismatch")
    texts, errors = [], {}
    for index, given in enumerate(marks):
        try:
            found = [] if given is None else [*filter(None, map(_tidied, _MARKS.validate_python(given)))]
            texts.append("" if given is None else _MARKS.dump_json(found, exclude_none=True).decode())
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ("marks", *first["loc"])))[:100]
            errors[index] = InputError(f"item {index}: {place}: {first['msg']}", "invalid_marks")
        except InputError as error:
            errors[index] = InputError(f"item {index}: {error}", "invalid_marks")
    if errors:
        raise ItemsError(errors)
    return tuple(texts)


def marks_digest(text: str) -> str:
    """Of an image's marks, as `check_marks` gives them."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def marks_in(text: str) -> list[Mark]:
    return _MARKS.validate_python(json.loads(text or "[]"))


def connected(mask: NDArray[np.bool_]) -> tuple[NDArray[Any], int]:
    """Each cell's piece, from 1, and the number of pieces. Cells that share a corner are connected."""
    from scipy import ndimage  # slow to import, and a classifier never needs it

    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    return pieces, count


def located(marks: Sequence[Mark], boxes: Sequence[Region]) -> tuple[list[bool], int]:
    """Whether some box touches each defect, and how many boxes touch none. Each piece of a mask is a defect.

    A box around nearly the whole image locates nothing, and so counts on neither side.
    """
    cells = [np.array(each) * _JUDGED_SIDE for each in boxes if (each[2] - each[0]) * (each[3] - each[1]) < _NEARLY_ALL]
    windows = [np.s_[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] for left, top, right, bottom in cells]
    found, true = list[bool](), set[int]()
    for mark in marks:
        pieces, count = connected(mark.cover(_JUDGED_SIDE, _JUDGED_SIDE) > 0)
        touched = [set(np.unique(pieces[each]).tolist()) - {0} for each in windows]
        found += [any(number in each for each in touched) for number in range(1, count + 1)]
        true |= {at for at, each in enumerate(touched) if each}
    return found, len(windows) - len(true)


def region_figures(images: Sequence[tuple[list[bool], int]]) -> dict[str, float | None]:
    """From what `located` gives for good and for marked images: the percentage found, and false regions an image."""
    if not (found := [each for defects, _ in images for each in defects]):
        return {"defects_found": None, "false_regions": None}
    return {"defects_found": 100 * fmean(found), "false_regions": fmean(false for _, false in images)}


def _tidied(mark: Mark) -> Mark | None:
    """A mask becomes white on black, and small. A blank one marks nothing."""
    if mark.mask is None:
        return mark
    try:
        content = base64.b64decode(mark.mask.rpartition(",")[2])
        open_image(io.BytesIO(content), MAX_PIXELS)
        image = Image.open(io.BytesIO(content), formats=["PNG"])
        levels = np.asarray(image.convert("RGBA") if image.mode == "P" or image.has_transparency_data else image)
    except Exception as error:  # decoders raise many types on damaged files
        raise InputError(f"a mask is no PNG in base64 of at most {MAX_PIXELS:,} pixels") from error
    if levels.ndim == 3:
        has_alpha = levels.shape[2] == 4 and levels[..., 3].min() == 0
        levels = levels[..., 3] if has_alpha else levels[..., :3].max(2)
    is_soft = np.count_nonzero(np.bincount(levels.ravel()[::7])) > _FEW_LEVELS
    if not (inside := levels > (levels.max() / 2 if is_soft else 0)).any():
        return None
    for axis, side in enumerate(inside.shape):
        inside = np.logical_or.reduceat(inside, np.arange(kept := min(side, _MASK_SIDE)) * side // kept, axis)
    Image.fromarray(inside).save(file := io.BytesIO(), "PNG")
    return mark.model_copy(update={"mask": base64.b64encode(file.getvalue()).decode()})
