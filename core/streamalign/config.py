"""The `[learning]` table. A data directory stores it whole, so new defaults never change an existing model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from streamalign.labels import check_labels

MethodName = Literal["guarded", "streamalign", "memory"]
ClassPrior = Literal["uniform", "observed"]
Keep = Literal["asked", "rejects", "unsure", "all"]  # the predictions that a server keeps
Rate = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Settings = dict[str, str | float]  # values of LIVE settings

LARGEST_UNTILED = 518  # the largest image_size that the encoder takes in one piece
# They bear on answers, and not on what is learned.
LIVE = ("class_prior", "unknown_rate", "false_reject_rate", "min_defect_area", "keep", "target_precision")
_BEFORE_FORMAT_3 = {
    "int8_scheme": 1,
    "prior_shrinkage": 0.1,
    "add_prior_mean": True,
    "first_audit": 128,
    "rest_after": 0,
    "colour": False,
    "near_copies": False,
}


class LearningConfig(BaseModel):
    """Settings of a learner. docs/configuration.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    bundle: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")
    image_size: Annotated[int, Field(ge=16, le=2048)] | Literal["bundle"] | None = None
    method: MethodName = "guarded"
    class_prior: ClassPrior = "uniform"
    keep: Keep = "asked"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    int8_scheme: int = Field(2, ge=1, le=2)
    seed: int = Field(0, ge=0, lt=2**31)

    adapter: Literal["lora", "full", "dualprompt"] = "lora"
    adapt_blocks: int = Field(1, ge=1)
    lora_rank: int = Field(16, ge=1)
    adapter_rate: float | None = Field(None, gt=0)
    head: Literal["cosine", "linear"] = "cosine"
    head_rate: float = Field(5e-3, gt=0)
    head_scale: float = Field(10.0, gt=0)
    step_size: int = Field(32, ge=2)
    rehearsals: int = Field(0, ge=0, le=100)
    rehearsed: int = Field(512, ge=2)

    alpha: float = Field(0.5, ge=0, le=1)
    prior_shrinkage: float = Field(1.0, ge=0.1, le=1)
    add_prior_mean: bool = False
    contrastive_weight: float = Field(0.1, ge=0)
    temperature: float = Field(0.1, gt=0)
    geometry: Literal["running", "batch"] = "running"
    geometry_samples: int = Field(3200, ge=2)

    class_cap: int = Field(1500, ge=2)
    held_out: int = Field(512, ge=1)
    first_audit: int = Field(20, ge=1)
    audit_every: int = Field(1000, ge=1)
    rest_after: int = Field(2, ge=0)
    colour: bool = True
    near_copies: bool = True
    unknown_rate: Rate = 0.05
    target_precision: Rate = 0.95
    retract_window: int = Field(20_000, ge=1)
    sample_id_window: int = Field(1_000_000, ge=1)

    good: tuple[str, ...] = ()
    false_reject_rate: Rate = 0.05
    min_defect_area: Share = 0
    region: tuple[Share, Share, Share, Share] | None = None
    white_level: Annotated[float, Field(gt=0)] | Literal["peak"] | None = None

    @field_validator("good", mode="before")
    @classmethod
    def _as_labels(cls, labels: Any) -> Any:
        return (
            tuple(sorted(set(check_labels(labels, len(labels))))) if isinstance(labels, list | tuple | str) else labels
        )

    @field_validator("region")
    @classmethod
    def _has_an_area(cls, region: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if region and not (region[0] < region[2] and region[1] < region[3]):
            raise ValueError("give left, top, right and bottom, with left below right and top below bottom")
        return region

    @model_validator(mode="before")
    @classmethod
    def _as_it_learned(cls, stored: Any, info: ValidationInfo) -> Any:
        """Settings that an earlier format lacks get the values that its models had."""
        if not info.context or info.context["format"] > 2 or not isinstance(stored, dict):
            return stored
        earlier = _BEFORE_FORMAT_3 | ({"image_size": "bundle"} if stored.get("good") else {})
        if stored.get("adapter") == "lora" and not stored.get("adapter_rate"):
            stored = stored | {"adapter_rate": 3e-4}
        return earlier | stored | ({"white_level": "peak"} if info.context["format"] == 1 else {})

    @model_validator(mode="after")
    def _end_the_trunk_sooner_for_inspection(self) -> Self:
        """Its patches come from the trunk's end, and its scores were made for that depth."""
        if self.good and "adapt_blocks" not in self.model_fields_set:
            vars(self)["adapt_blocks"] = 2  # a default, so it does not count as given
        return self

    @model_validator(mode="after")
    def _align_more_for_a_trained_head(self) -> Self:
        """The guard serves the adapter with another head, and that adapter learns more from a weaker alignment."""
        if self.method == "streamalign" and "alpha" not in self.model_fields_set:
            vars(self)["alpha"] = 0.9
        return self

    @model_validator(mode="after")
    def _is_seen_whole(self) -> Self:
        if isinstance(self.image_size, int) and self.image_size > LARGEST_UNTILED and not self.good:
            raise ValueError(f"image_size is {self.image_size}; only an inspection model takes over {LARGEST_UNTILED}")
        return self

    def changed(self, settings: Settings) -> Self:
        return self.model_copy(update=settings) if settings else self
