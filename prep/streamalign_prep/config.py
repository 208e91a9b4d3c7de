"""The `[prep]` table."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from streamalign.encoder.load import DEFAULT_BACKBONE
from streamalign.errors import InputError

_IMAGES_PER_CLUSTER = 4


class PrepConfig(BaseModel):
    """Settings of MetaPrep. docs/configuration.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = DEFAULT_BACKBONE
    image_size: int | None = Field(None, ge=16, le=1024)
    white_level: float | None = Field(None, gt=0)
    strategy: Literal["meta", "joint", "sequential"] = "meta"
    meta_epochs: int = Field(3, ge=0)
    clusters: int = Field(200, ge=2)
    views: int = Field(512, ge=0)
    tasks: int = Field(5, ge=1)
    refine_blocks: int = Field(4, ge=1)
    joint_share: float = Field(0.2, gt=0, lt=1)
    joint_update: Literal["pass", "step"] = "pass"
    batch_size: int = Field(64, ge=1)
    encoder_rate: float = Field(1e-4, gt=0)
    head_rate: float = Field(1e-2, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    meta_rate: float = Field(0.1, gt=0, le=1)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    cache_bytes: int = Field(4 << 30, ge=0)
    seed: int = Field(0, ge=0, lt=2**31)


def fitted(config: PrepConfig, images: int) -> PrepConfig:
    """Smaller settings, where there are too few images for these."""
    if images < 2 * _IMAGES_PER_CLUSTER:
        raise InputError(f"prep needs at least {2 * _IMAGES_PER_CLUSTER} readable images and has {images}")
    clusters = min(config.clusters, images // _IMAGES_PER_CLUSTER)
    return config.model_copy(update={"clusters": clusters, "tasks": min(config.tasks, clusters // 2)})
