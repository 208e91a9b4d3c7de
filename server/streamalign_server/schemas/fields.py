"""What the bodies of requests are made of."""

import itertools
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator
from pydantic_core import PydanticCustomError

from streamalign.config import Share

Text = StrictStr | StrictInt
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


def _check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise PydanticCustomError(
            "string_pattern_mismatch",
            "a name has 1 to 64 letters, digits, '.', '_' or '-', and starts with a letter or digit",
        )
    return name


Name = Annotated[str, AfterValidator(_check_name), Field(json_schema_extra={"pattern": f"^{_NAME}$"})]
Texts = Annotated[list[Text | None], Field(fail_fast=True)]  # or pydantic would build an error for each bad item
Strings = Annotated[list[StrictStr], Field(fail_fast=True)]


def _check_box(box: tuple[float, float, float, float]) -> tuple[float, float, float, float]:
    if not (box[0] < box[2] and box[1] < box[3]):
        raise PydanticCustomError(
            "empty_box", "give left, top, right and bottom, with left below right and top below bottom"
        )
    return box


Box = Annotated[tuple[Share, Share, Share, Share], AfterValidator(_check_box)]
Crops = Annotated[list[Box | None], Field(fail_fast=True)]
Marks = Annotated[list[Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None], Field(fail_fast=True)]
MARKS_HELP = 'For each image, null or a list of {"box": [...]}, {"polygon": [[x, y], ...]} or {"mask": base64 PNG}'


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _with_few_fields(cls, body: Any) -> Any:
        """A few are enough to show an unknown one, and pydantic would build an error for each."""
        return dict(itertools.islice(body.items(), 16)) if isinstance(body, dict) else body
