"""Learned samples, and their corrections."""

from typing import Any

from pydantic import BaseModel, Field

from streamalign_server.schemas.fields import MARKS_HELP, Body, Marks, Texts


class EraseBody(Body):
    sample_ids: Texts


class LabelsBody(EraseBody):
    labels: Texts


class MarkBody(EraseBody):
    marks: Marks = Field(description=MARKS_HELP)


class Sample(BaseModel):
    id: str
    label: str
    version: int
    time: float | None = Field(description="Unix seconds")
    name: str | None
    suggestion: str | None = Field(None, description="With suspect=true: the label that it looks like")
    confidence: float | None = Field(None, description="Of the suggestion")
    group: int | None = Field(None, description="With duplicates=true: near-copies have the same")
    marks: list[dict[str, Any]] = Field([], description="Only if it has some")


class Samples(BaseModel):
    samples: list[Sample]
    total: int
    next_offset: int | None


class Known(BaseModel):
    known: list[bool] = Field(description="The model has it under that label, or a correction holds against that")
    withheld: list[bool] = Field(description="It is known only since a correction holds against it")
    taught: list[bool] = Field(description="The model has it, under any label")
    lacks_image: list[bool] = Field(description="It is known, but the model would keep its file if it came again")
    marked: list[bool] = Field(description="The model has marks for it, or they were cleared")
    learned_marks: list[str] = Field(description="A digest of the last marks that came with its image, or empty")
