"""The JSON of the HTTP contract. Fields are only ever added."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

Text = StrictStr | StrictInt
SnapshotName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
Status = Literal["queued", "applied", "failed"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PredictBody(Body):
    images: list[StrictStr] = Field(description="Base64 or data: URLs")


class LearnBody(PredictBody):
    labels: list[Text | None]
    sample_ids: list[Text | None] | None = None


class FeedbackBody(Body):
    ids: list[StrictStr]
    labels: list[Text | None]


class ClassBody(Body):
    label: Text


class ClassToBody(ClassBody):
    to: Text


class EraseBody(Body):
    sample_ids: list[Text | None]


class SnapshotBody(Body):
    name: SnapshotName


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
    corrected: list[int] = Field([], description="Indexes whose sample id was known under another label")
    removed: int = Field(0, description="Samples taken back")
    error: str | None = None


class Updates(BaseModel):
    updates: list[Update]


class FailedBatch(BaseModel):
    """In the form that /learn takes."""

    images: list[str]
    labels: list[str]
    sample_ids: list[str] | None


class Candidate(BaseModel):
    label: str
    confidence: float


class Prediction(Candidate):
    unknown: bool
    novelty: float
    top: list[Candidate]
    id: str | None = Field(None, description="Only with keep=true")


class Predictions(BaseModel):
    version: int
    predictions: list[Prediction]
    warnings: list[str] = []


class Mix(BaseModel):
    memory: float
    adapted: float
    neighbours: float


class Audit(BaseModel):
    """Accuracy on the held-out images at the last audit."""

    samples: int
    memory: float
    adapted: float
    mix: float
    worst_classes: dict[str, float]


class Limits(BaseModel):
    max_body_bytes: int
    max_images: int
    max_pixels: int
    max_label_length: int
    max_classes: int


class Model(BaseModel):
    model_id: str
    version: int
    accepted_version: int | None = Field(description="null while Redis cannot be reached")
    samples: int
    class_count: int
    method: str
    mix: Mix
    device: str
    bundle: dict[str, Any] = Field(description="id, backbone, image_size and meta_epochs")
    role: str
    learning: dict[str, Any]
    limits: Limits
    audit: Audit | None
    recent_accuracy: float | None = Field(description="Running mean of accuracy_before")
    problems: list[str] = Field(description="What is wrong right now, in words; empty when healthy")
    warnings: list[str] = Field(description="Standing risks, such as a Redis that does not fsync")


class ClassInfo(BaseModel):
    label: str
    samples: int
    aliases: list[str]


class Classes(BaseModel):
    classes: list[ClassInfo]
    total: int
    next_offset: int | None


class Drift(BaseModel):
    drifted: bool
    score: float
    threshold: float
    window: int
    samples: int = Field(description="Predictions in the window so far; there is no verdict until it is full")
    unknown_rate: float | None
    mean_confidence: float | None
    class_shift: float = Field(description="How far the mix of predicted classes is from the learned mix, 0 to 1")
    class_shifted: bool


class HeldImage(BaseModel):
    id: str
    label: str
    confidence: float
    novelty: float
    unknown: bool


class ReviewGroup(BaseModel):
    suggestion: str | None = Field(description="The likeliest known label; null if the group looks like a new class")
    images: list[HeldImage]


class Review(BaseModel):
    held: int
    groups: list[ReviewGroup]


class SnapshotInfo(BaseModel):
    name: str
    version: int
    samples: int
    periodic: bool


class Snapshots(BaseModel):
    snapshots: list[SnapshotInfo]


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
