"""The `[learning]` table. A data directory stores it whole, so new defaults never change an existing model."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MethodName = Literal["guarded", "streamalign", "memory"]


class LearningConfig(BaseModel):
    """Settings of a learner. docs/configuration.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: MethodName = "guarded"
    class_prior: Literal["uniform", "observed"] = "uniform"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    seed: int = Field(0, ge=0, lt=2**31)

    adapter: Literal["lora", "full", "dualprompt"] = "lora"
    adapt_blocks: int = Field(2, ge=1)
    lora_rank: int = Field(16, ge=1)
    adapter_rate: float | None = Field(None, gt=0)
    head_rate: float = Field(5e-3, gt=0)
    head_scale: float = Field(10.0, gt=0)
    step_size: int = Field(32, ge=2)

    alpha: float = Field(0.5, ge=0, le=1)
    contrastive_weight: float = Field(0.1, ge=0)
    temperature: float = Field(0.1, gt=0)
    geometry: Literal["running", "batch"] = "running"
    geometry_samples: int = Field(3200, ge=2)

    class_cap: int = Field(1500, ge=2)
    held_out: int = Field(512, ge=1)
    audit_every: int = Field(1000, ge=1)
    unknown_rate: float = Field(0.05, gt=0, lt=1)
    retract_window: int = Field(20_000, ge=1)
    sample_id_window: int = Field(1_000_000, ge=1)
