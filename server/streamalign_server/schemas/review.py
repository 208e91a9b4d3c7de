"""Held images, and their labels."""

from typing import Literal

from pydantic import BaseModel, Field

from streamalign_server.schemas.fields import MARKS_HELP, Body, Marks, Strings, Texts
from streamalign_server.schemas.predictions import Candidate


class HeldBody(Body):
    ids: Strings


class FeedbackBody(HeldBody):
    labels: Texts
    marks: Marks | None = Field(None, description=MARKS_HELP)
    only_new: bool = Field(False, description="Refuse if an image has a label already")


class HeldImage(BaseModel):
    id: str
    name: str | None
    label: str
    confidence: float
    novelty: float
    unknown: bool
    top: list[Candidate]
    verdict: Literal["pass", "reject"] | None = None
    defect_score: float | None = None


class ReviewGroup(BaseModel):
    suggestion: str | None = Field(description="The likeliest known label; null if the images are unknown")
    pure: bool = Field(description="Its images are several, and alike enough to label at once")
    images: list[HeldImage]


class Review(BaseModel):
    held: int
    total: int = Field(description="Groups, or with images=N single images")
    next_offset: int | None
    groups: list[ReviewGroup]
    images: list[HeldImage] | None = Field(description="With images=N; each is also a group of one")
