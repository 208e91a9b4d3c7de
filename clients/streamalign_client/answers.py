"""The server's answers. Fields that a newer server adds are kept."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")


class Dispute(Answer):
    index: int
    label: str
    suggestion: str
    confidence: float


class Update(Answer):
    version: int
    kind: str
    status: str
    samples: int
    duplicate: bool = False
    warnings: list[str] = []
    loss: float | None = None
    accuracy_before: float | None = None
    new_classes: list[str] = []
    disputed: list[Dispute] = []
    skipped: list[int] = []
    withheld: list[int] = []
    corrected: list[int] = []
    removed: int = 0
    error: str | None = None
    time: float | None = None
    details: dict[str, Any] | None = None
    undone: str | None = None
    undone_by: int | None = None
    retractable: bool | None = None


class Candidate(Answer):
    label: str
    confidence: float


class Example(Answer):
    id: str
    label: str
    similarity: float
    name: str | None = None


class Region(Answer):
    box: tuple[float, float, float, float]  # left, top, right and bottom, in shares of the upright image
    area: float
    score: float
    label: str | None = None


class Prediction(Candidate):
    unknown: bool
    novelty: float
    top: list[Candidate]
    sure_label: str | None = None
    features: list[float] | None = None
    id: str | None = None
    verdict: str | None = None
    defect_score: float | None = None
    regions: list[Region] | None = None
    heatmap: list[list[float]] | None = None
    examples: list[Example] | None = None


class Predictions(Answer):
    version: int
    predictions: list[Prediction]
    warnings: list[str] = []


class KeptPrediction(Prediction):
    id: str
    time: float
    name: str | None
    version: int
    given_label: str | None


class Gap(Answer):
    reason: str
    since: float
    until: float
    count: int


class KeptPredictions(Answer):
    predictions: list[KeptPrediction]
    total: int
    next_offset: int | None
    gaps: list[Gap]
    last_event_id: str


class Count(Answer):
    time: int
    predictions: int
    passes: int
    rejects: int
    unsure: int


class Event(Answer):
    id: str
    event: str  # prediction, update, drift or gap
    data: dict[str, Any]


class KeptImages(Answer):
    keep: str
    count: int
    bytes: int
    budget: int | None
    lacking: int


class Relearning(Answer):
    learning: dict[str, Any]
    done: int
    total: int


class Lacking(Answer):
    label: str
    samples: int
    images: int


class RelearnPlan(Answer):
    learning: dict[str, Any]
    samples: int
    lacking: list[Lacking]


class Model(Answer):
    model_id: str
    version: int
    accepted_version: int | None
    samples: int
    class_count: int
    method: str
    mix: dict[str, float]
    device: str
    bundle: dict[str, Any]
    role: str
    learning: dict[str, Any]
    limits: dict[str, int]
    audit: dict[str, Any] | None
    recent_accuracy: float | None
    problems: list[str]
    warnings: list[str]
    name: str
    scope: str
    thumbnails: bool
    recent: dict[str, Any] | None
    inspection: dict[str, Any] | None
    defect_threshold: float | None
    bundles: list[str]
    reads_text: bool = False
    coverage: float | None = None
    images: KeptImages
    relearning: Relearning | None


class ModelInfo(Answer):
    name: str
    version: int
    samples: int
    class_count: int
    default: bool
    inspection: bool


class Compared(Answer):
    bundle: str | None
    image_size: int
    accuracy: float
    margin: float
    milliseconds: float
    current: bool
    best: bool


class Comparison(Answer):
    status: str
    done: int
    total: int
    images: int
    classes: int
    error: str | None
    rows: list[Compared]


class Confusion(Answer):
    label: str
    count: int


class ClassInfo(Answer):
    label: str
    samples: int
    aliases: list[str]
    recall: float | None = None
    recall_samples: int | None = None
    needs_photos: bool = False
    confused_with: list[Confusion] = []


class Sample(Answer):
    id: str
    label: str
    version: int
    time: float | None = None
    name: str | None = None
    suggestion: str | None = None
    confidence: float | None = None
    group: int | None = None
    marks: list[dict[str, Any]] = []


class Samples(Answer):
    samples: list[Sample]
    total: int
    next_offset: int | None = None


class Standing(Answer):
    """What a model has of a sample id and a label."""

    known: bool  # it would skip them
    withheld: bool  # only since a correction holds against them
    taught: bool  # it has the id, under any label
    lacks_image: bool  # it would keep the file, if that came again
    marked: bool = False  # it has marks for it, or they were cleared
    learned_marks: str = ""  # a digest of the last marks that came with its image


class Drift(Answer):
    drifted: bool
    score: float
    threshold: float
    window: int
    samples: int
    unknown_rate: float | None
    mean_confidence: float | None
    class_shift: float
    class_shifted: bool


class HeldImage(Candidate):
    id: str
    novelty: float
    unknown: bool
    name: str | None = None
    top: list[Candidate] = []
    verdict: str | None = None


class ReviewGroup(Answer):
    suggestion: str | None
    images: list[HeldImage]
    pure: bool = False


class Snapshot(Answer):
    name: str
    version: int
    samples: int
    periodic: bool
    time: float | None = None


class ItemError(Answer):
    index: int | None
    code: str
    detail: str
