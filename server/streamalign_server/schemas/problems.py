"""Errors."""

from pydantic import BaseModel, Field


class ItemError(BaseModel):
    index: int | None
    code: str
    detail: str


class Problem(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    errors: list[ItemError] = []
    version: int | None = Field(None, description="The log entry, if one was made and then failed")
