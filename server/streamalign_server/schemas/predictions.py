"""Images to classify, their answers, and the record of those."""

from typing import Literal

from pydantic import BaseModel, Field

from streamalign_server.schemas.fields import Body, Crops, Strings


class PredictBody(Body):
    images: Strings = Field(description="Base64 or data: URLs")
    crops: Crops | None = Field(None, description="For each image, null or the box to cut out, in shares of the whole")
    names: Strings | None = Field(None, description="For people to know the images by; file names by default")


class Candidate(BaseModel):
    label: str
    confidence: float


class Example(BaseModel):
    id: str
    label: str
    similarity: float
    name: str | None


class Region(BaseModel):
    box: tuple[float, float, float, float]
    area: float = Field(description="As a share of the image")
    score: float
    label: str


class Prediction(Candidate):
    unknown: bool
    novelty: float
    top: list[Candidate]
    sure_label: str | None = Field(None, description="The label, or its deepest parent, that meets target_precision")
    features: list[float] | None = Field(None, description="With features=true")
    id: str | None = Field(None, description="If it is kept")
    verdict: Literal["pass", "reject"] | None = Field(
        None, description="Of an inspection model; null until it has a threshold"
    )
    defect_score: float | None = Field(None, description="Of an inspection model; higher is worse")
    regions: list[Region] | None = Field(None, description="Of an inspection model; the worst first")
    heatmap: list[list[float]] | None = Field(None, description="Of an inspection model, with explain=true")
    examples: list[Example] | None = Field(
        None, description="The nearest learned samples, with examples=N or explain=true"
    )


class Predictions(BaseModel):
    version: int
    predictions: list[Prediction]
    warnings: list[str] = []


class KeptPrediction(Prediction):
    time: float = Field(description="Unix seconds")
    name: str | None
    version: int
    given_label: str | None = Field(description="What its image has been taught as")


class Gap(BaseModel):
    """Predictions that the record lacks."""

    reason: Literal["room", "age", "unrecorded"]
    since: float
    until: float
    count: int


class KeptPredictions(BaseModel):
    predictions: list[KeptPrediction]
    total: int
    next_offset: int | None
    gaps: list[Gap]
    last_event_id: str = Field(description="/events goes on from here")


class Count(BaseModel):
    time: int = Field(description="The start of its step, in Unix seconds")
    predictions: int = 0
    passes: int = 0
    rejects: int = 0
    unsure: int = 0


class Counts(BaseModel):
    step: int
    counts: list[Count]
