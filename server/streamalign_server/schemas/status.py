"""What a model is like right now."""

from typing import Any

from pydantic import BaseModel, Field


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
