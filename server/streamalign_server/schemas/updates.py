"""A batch to learn, and what became of any change."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from streamalign_server.schemas.fields import MARKS_HELP, Marks, Texts
from streamalign_server.schemas.predictions import PredictBody

Status = Literal["queued", "applied", "failed"]


class LearnBody(PredictBody):
    labels: Texts
    sample_ids: Texts | None = None
    marks: Marks | None = Field(None, description=MARKS_HELP)


class Dispute(BaseModel):
    index: int
    label: str
    suggestion: str
    confidence: float


class Accepted(BaseModel):
    """An entry that is durable in the log."""

    version: int
    kind: str = Field(description="learn, rename, merge, delete, retract, erase, snapshot, restore, ...")
    status: Status
    samples: int
    duplicate: bool = False
    warnings: list[str] = []


class Update(Accepted):
    """An entry with its report. The report's fields are absent while the entry is queued."""

    loss: float | None = Field(None, description="Of the last gradient step; without one, the memory's log loss")
    accuracy_before: float | None = Field(None, description="Share of the batch predicted right before learning it")
    new_classes: list[str] = []
    disputed: list[Dispute] = []
    skipped: list[int] = Field([], description="Indexes whose sample id was known under the same label")
    withheld: list[int] = Field([], description="Those of `skipped` that were erased, retracted or relabeled")
    corrected: list[int] = Field([], description="Indexes whose sample id was known under another label")
    removed: int = Field(0, description="Samples taken back")
    error: str | None = None


class PastUpdate(Update):
    """An entry with what became of it."""

    time: float | None = Field(description="When it was accepted, in Unix seconds")
    details: dict[str, Any] = Field(description="What it was about")
    undone: Literal["retracted", "restored"] | None
    undone_by: int | None
    retractable: bool


class Updates(BaseModel):
    updates: list[PastUpdate]


class FailedBatch(BaseModel):
    """In the form that /learn takes."""

    images: list[str]
    labels: list[str]
    sample_ids: list[str] | None
    crops: list[tuple[float, float, float, float] | None]
    marks: Marks | None
