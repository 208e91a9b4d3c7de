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
    corrected: list[int] = []
    removed: int = 0
    error: str | None = None


class Candidate(Answer):
    label: str
    confidence: float


class Prediction(Candidate):
    unknown: bool
    novelty: float
    top: list[Candidate]
    id: str | None = None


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


class ClassInfo(Answer):
    label: str
    samples: int
    aliases: list[str]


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


class ReviewGroup(Answer):
    suggestion: str | None
    images: list[HeldImage]


class Snapshot(Answer):
    name: str
    version: int
    samples: int
    periodic: bool


class ItemError(Answer):
    index: int | None
    code: str
    detail: str
