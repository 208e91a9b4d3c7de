"""The server's answers. Fields that a newer server adds are kept."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

T = TypeVar("T")
IfSent = Annotated[T | None, "if sent"]  # not from every server or model: then it is None, and left out of dumps


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    @model_serializer(mode="wrap")
    def _as_sent(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Has no return type, which would replace the answer's schema."""
        optional = {name for name, field in type(self).model_fields.items() if "if sent" in field.metadata}
        unsent = optional - self.model_fields_set
        return {name: value for name, value in dump(self).items() if name not in unsent}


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
    corrected: list[int] = []
    removed: int = 0
    error: str | None = None
    time: IfSent[float] = None
    details: IfSent[dict[str, Any]] = None
    undone: IfSent[str] = None
    undone_by: IfSent[int] = None
    retractable: IfSent[bool] = None


class Candidate(Answer):
    label: str
    confidence: float


class Example(Answer):
    id: str
    label: str
    similarity: float


class Prediction(Candidate):
    unknown: bool
    novelty: float
    top: list[Candidate]
    id: str | None = None
    verdict: IfSent[str] = None
    defect_score: IfSent[float] = None
    heatmap: IfSent[list[list[float]]] = None
    examples: IfSent[list[Example]] = None


class Predictions(Answer):
    version: int
    predictions: list[Prediction]
    warnings: list[str] = []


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
    name: IfSent[str] = None
    scope: IfSent[str] = None
    thumbnails: IfSent[bool] = None
    recent: IfSent[dict[str, Any]] = None
    inspection: IfSent[dict[str, Any]] = None
    defect_threshold: IfSent[float] = None


class ModelInfo(Answer):
    name: str
    version: int
    samples: int
    class_count: int
    default: bool
    inspection: bool


class ClassInfo(Answer):
    label: str
    samples: int
    aliases: list[str]
    recall: IfSent[float] = None
    recall_samples: IfSent[int] = None


class Sample(Answer):
    id: str
    label: str
    version: int
    time: float | None = None
    name: str | None = None
    suggestion: IfSent[str] = None
    confidence: IfSent[float] = None


class Samples(Answer):
    samples: list[Sample]
    total: int
    next_offset: int | None = None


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
    name: IfSent[str] = None


class ReviewGroup(Answer):
    suggestion: str | None
    images: list[HeldImage]


class Snapshot(Answer):
    name: str
    version: int
    samples: int
    periodic: bool
    time: IfSent[float] = None


class ItemError(Answer):
    index: int | None
    code: str
    detail: str
