"""Classes, and their corrections."""

from typing import Annotated

from pydantic import BaseModel, Field, StrictStr

from streamalign_server.schemas.fields import Body, Text, Texts


class ClassBody(Body):
    label: Text


class ClassToBody(ClassBody):
    to: Text


class ClassesBody(Body):
    labels: Texts
    descriptions: Annotated[list[StrictStr | None], Field(fail_fast=True)] | None = Field(
        None, description="For each label, null or a sentence on how the class looks"
    )


class Confusion(BaseModel):
    label: str
    count: int


class ClassInfo(BaseModel):
    label: str
    samples: int
    aliases: list[str]
    recall: float | None = Field(description="On recent samples, each judged by a model that leaves it out")
    recall_samples: int
    needs_photos: bool = Field(description="It has under 5 samples, or only one scene, or a recall under 80%")
    confused_with: list[Confusion] = Field(description="The commonest wrong answers to those samples")


class Classes(BaseModel):
    classes: list[ClassInfo]
    total: int
    next_offset: int | None
