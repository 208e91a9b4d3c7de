"""The JSON of the HTTP contract."""

import itertools
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator
from pydantic_core import PydanticCustomError

from streamalign.config import LARGEST_UNTILED, ClassPrior, Keep, LearningConfig, Rate, Share

Text = StrictStr | StrictInt
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
Status = Literal["queued", "applied", "failed"]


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
_MARKS = 'For each image, null or a list of {"box": [...]}, {"polygon": [[x, y], ...]} or {"mask": base64 PNG}'
PERIODIC_PREFIX = "auto-"  # of the snapshots that the server takes by itself


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _with_few_fields(cls, body: Any) -> Any:
        """A few are enough to show an unknown one, and pydantic would build an error for each."""
        return dict(itertools.islice(body.items(), 16)) if isinstance(body, dict) else body


class PredictBody(Body):
    images: Strings = Field(description="Base64 or data: URLs")
    crops: Crops | None = Field(None, description="For each image, null or the box to cut out, in shares of the whole")
    names: Strings | None = Field(None, description="For people to know the images by; file names by default")


class LearnBody(PredictBody):
    labels: Texts
    sample_ids: Texts | None = None
    marks: Marks | None = Field(None, description=_MARKS)


class HeldBody(Body):
    ids: Strings


class FeedbackBody(HeldBody):
    labels: Texts
    marks: Marks | None = Field(None, description=_MARKS)
    only_new: bool = Field(False, description="Refuse if an image has a label already")


class ClassBody(Body):
    label: Text


class ClassToBody(ClassBody):
    to: Text


class ClassesBody(Body):
    labels: Texts
    descriptions: Annotated[list[StrictStr | None], Field(fail_fast=True)] | None = Field(
        None, description="For each label, null or a sentence on how the class looks"
    )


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


class EraseBody(Body):
    sample_ids: Texts


class LabelsBody(EraseBody):
    labels: Texts


class MarkBody(EraseBody):
    marks: Marks = Field(description=_MARKS)


class SettingsBody(Body):
    class_prior: ClassPrior | None = None
    unknown_rate: Rate | None = None
    target_precision: Rate | None = None
    false_reject_rate: Rate | None = None
    keep: Keep | None = None
    min_defect_area: Share | None = None


class ModelBody(Body):
    name: Name
    learning: LearningConfig = LearningConfig()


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


class Relearning(BaseModel):
    learning: dict[str, Any]
    done: int
    total: int


class KeptImages(BaseModel):
    keep: str = Field(description="Of each learned image: files, thumbnails or nothing")
    count: int = Field(description="Samples that can be relearned")
    bytes: int
    budget: int | None
    lacking: int = Field(description="Samples that cannot")


class ModelInfo(BaseModel):
    name: str
    version: int
    samples: int
    class_count: int
    default: bool = Field(description="The routes with no /models/{name} before them mean this one")
    inspection: bool


class Models(BaseModel):
    models: list[ModelInfo]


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


class SnapshotBody(Body):
    name: Name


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


class Mix(BaseModel):
    memory: float
    adapted: float
    neighbours: float
    colour: float = 0.0
    text: float = 0.0


class Audit(BaseModel):
    """Accuracy at the last audit, on images that were left out with their near-copies."""

    samples: int
    memory: float
    adapted: float | None = None
    mix: float
    worst_classes: dict[str, float]
    labels: list[str] = Field(description="The classes that had held-out images")
    time: float | None
    samples_since: int


class Recent(BaseModel):
    """What recent_accuracy mostly rests on."""

    samples: int
    labels: list[str]
    time: float | None


class Inspection(BaseModel):
    good: list[str]
    good_samples: int
    needed_samples: int = Field(description="Good images that false_reject_rate needs")


class Limits(BaseModel):
    max_body_bytes: int
    max_images: int
    max_pixels: int
    max_label_length: int
    max_classes: int


class Model(BaseModel):
    name: str
    model_id: str
    version: int
    accepted_version: int | None = Field(description="null while Redis cannot be reached")
    samples: int
    class_count: int
    method: str
    mix: Mix
    device: str
    bundle: dict[str, Any] = Field(description="id, backbone, image_size and meta_epochs")
    bundles: list[str] = Field(description="The names that `learning.bundle` takes here")
    reads_text: bool = Field(description="Whether classes can be added by name")
    coverage: float | None = Field(description="The share of left-out images that got a sure_label")
    role: str
    learning: dict[str, Any]
    relearning: Relearning | None
    limits: Limits
    audit: Audit | None
    recent_accuracy: float | None = Field(description="Running mean of accuracy_before")
    recent: Recent | None
    inspection: Inspection | None
    defect_threshold: float | None
    images: KeptImages
    thumbnails: bool
    scope: str = Field(description="What the caller's key may do: predict, learn or admin")
    problems: list[str] = Field(description="What is wrong right now, in words; empty when healthy")
    warnings: list[str] = Field(description="Standing risks, such as a Redis that does not fsync")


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


class SnapshotInfo(BaseModel):
    name: str
    version: int
    samples: int
    periodic: bool
    time: float | None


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
