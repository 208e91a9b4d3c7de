"""The `[server]` table. Each field is also a `STREAMALIGN_*` variable."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from streamalign.errors import ConfigError
from streamalign.images import MAX_PIXELS
from streamalign.labels import MAX_LABEL_LENGTH
from streamalign_server.schemas.fields import Name

_MIB = 1 << 20
_SHORTEST_KEY = 16


def _commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Keys = Annotated[list[SecretStr], NoDecode, BeforeValidator(_commas)]


class ServerSettings(BaseSettings):
    """docs/configuration.md explains each."""

    model_config = SettingsConfigDict(env_prefix="STREAMALIGN_", env_ignore_empty=True, extra="forbid", frozen=True)

    bundle: Path | None = None
    data_dir: Path = Path("streamalign-data")
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    redis_url: str | None = None
    redis_sentinels: Annotated[list[str], NoDecode, BeforeValidator(_commas)] = Field(default_factory=list)
    redis_replicas: int | None = Field(None, ge=0)
    name: str = Field("default", pattern=r"^[A-Za-z0-9._-]{1,64}$")
    role: Literal["all", "api", "learner"] = "all"
    device: str = "auto"
    workers: int | None = Field(None, ge=0, le=256)
    archive: bool | None = None
    image_store: str | None = None
    bundles: dict[Name, Path] = Field(default_factory=dict)
    from_export: Path | None = None
    new_log: bool = False

    predict_keys: Keys = Field(default_factory=list)
    learn_keys: Keys = Field(default_factory=list)
    admin_keys: Keys = Field(default_factory=list)
    allow_no_keys: bool = False
    root_path: str = Field("", pattern=r"^(/[A-Za-z0-9._~-]+)*$")
    allowed_origins: Annotated[list[str], NoDecode, BeforeValidator(_commas)] = Field(default_factory=list)
    labels: Annotated[list[str], NoDecode, BeforeValidator(_commas)] = Field(default_factory=list)

    max_body_bytes: int = Field(768 * _MIB, ge=1)
    stall_seconds: float = Field(20, gt=0)
    max_images: int = Field(256, ge=1)
    max_pixels: int = Field(MAX_PIXELS, ge=1)
    max_label_length: int = Field(MAX_LABEL_LENGTH, ge=1)
    max_models: int = Field(100, ge=1)
    max_trunks: int = Field(8, ge=1)
    max_classes: int = Field(20_000, ge=1)
    max_queued_bytes: int = Field(256 * _MIB, ge=1)
    max_queued_predictions: int = Field(512, ge=1)
    wait_seconds: float = Field(30, gt=0)

    report_window: int = Field(100_000, ge=1)
    failed_kept: int = Field(64, ge=1)
    checkpoints_kept: int = Field(3, ge=2)
    checkpoint_seconds: float = Field(8, gt=0)
    checkpoint_updates: int = Field(1000, ge=1)
    lease_seconds: float = Field(5, gt=0)
    drain_seconds: float = Field(15, ge=0)
    snapshot_every: int = Field(10_000, ge=0)
    periodic_snapshots_kept: int = Field(3, ge=1)
    max_snapshots: int = Field(20, ge=1)
    erase_seconds: float = Field(10, ge=0)
    archive_bytes: int | None = Field(None, ge=1)
    thumbnails: bool | None = None
    thumbnail_bytes: int = Field(128 * _MIB, ge=1)
    held_bytes: int | None = Field(None, ge=1)
    held_seconds: int = Field(86_400, ge=1)
    record_days: float = Field(30, gt=0, le=36_500)
    drift_window: int = Field(256, ge=16)

    @property
    def has_keys(self) -> bool:
        return bool(self.predict_keys or self.learn_keys or self.admin_keys)

    def check(self) -> None:
        """Refuse combinations that cannot work or are unsafe."""
        if not (is_loopback(self.host) or self.has_keys or self.allow_no_keys):
            raise ConfigError(
                f"anyone who reaches {self.host} could teach this model; set STREAMALIGN_ADMIN_KEYS "
                "(and _LEARN_KEYS, _PREDICT_KEYS), or pass --allow-no-keys"
            )
        if any(len(key) < _SHORTEST_KEY for key in (*self.predict_keys, *self.learn_keys, *self.admin_keys)):
            raise ConfigError(f"a key has fewer than {_SHORTEST_KEY} characters; make one with `openssl rand -hex 24`")
        if self.role != "all" and not self.redis_url:
            raise ConfigError(f"--role {self.role} needs --redis-url, since the roles meet in Redis")
        if (self.redis_sentinels or self.redis_replicas) and not self.redis_url:
            raise ConfigError("redis_sentinels and redis_replicas need --redis-url; with Sentinel, redis://SERVICE")
        if self.role == "api" and (self.archive or self.from_export or self.new_log):
            raise ConfigError("--archive, --from-export and --new-log belong on the learner, not on --role api")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
