"""Making a model, and choosing or changing its settings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from streamalign.config import LARGEST_UNTILED, ClassPrior, Keep, LearningConfig, Rate, Share
from streamalign_server.schemas.fields import Body, Name, Strings


class ModelBody(Body):
    name: Name
    learning: LearningConfig = LearningConfig()


class ModelInfo(BaseModel):
    name: str
    version: int
    samples: int
    class_count: int
    default: bool = Field(description="The routes with no /models/{name} before them mean this one")
    inspection: bool


class Models(BaseModel):
    models: list[ModelInfo]


class SettingsBody(Body):
    class_prior: ClassPrior | None = None
    unknown_rate: Rate | None = None
    target_precision: Rate | None = None
    false_reject_rate: Rate | None = None
    keep: Keep | None = None
    min_defect_area: Share | None = None


class RelearnBody(Body):
    learning: LearningConfig = Field(LearningConfig(), description="The settings to change")
    allow_gaps: bool = Field(False, description="Go on without the samples that have no image")


class Lacking(BaseModel):
    label: str
    samples: int
    images: int


class RelearnPlan(BaseModel):
    learning: dict[str, Any]
    samples: int
    lacking: list[Lacking] = Field(description="The classes that have fewer images than samples")


class CompareBody(Body):
    bundles: Annotated[Strings, Field(max_length=16)] | None = Field(None, description="All by default")
    image_sizes: Annotated[list[Annotated[int, Field(ge=16, le=LARGEST_UNTILED)]], Field(max_length=8)] | None = None
    images: int = Field(500, ge=20, le=4000, description="The most to try on")


class Compared(BaseModel):
    bundle: str | None = Field(description="null for the model's own, if that has no name")
    bundle_id: str
    image_size: int
    accuracy: float = Field(description="On scenes that were left out")
    margin: float = Field(description="Half the width of its 95% interval")
    milliseconds: float = Field(description="To encode an image on this server")
    current: bool = False
    best: bool = False


class Comparison(BaseModel):
    id: str | None = None
    status: Literal["none", "running", "done", "failed"] = "none"
    done: int = 0
    total: int = 0
    images: int = 0
    classes: int = 0
    error: str | None = Field(None, description="Why some or all were not tried")
    rows: list[Compared] = []
