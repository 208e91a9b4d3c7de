"""What makes a model the one it is. Both the data directory and Redis keep it."""

import hashlib
import uuid
from typing import Any, Literal

from pydantic import BaseModel, model_validator

from streamalign import storage
from streamalign.adaptation.adapters import rate_of
from streamalign.config import LIVE, LearningConfig
from streamalign.errors import ConfigError
from streamalign_server.settings import ServerSettings

Keep = Literal["files", "thumbnails", "nothing"]  # of an image, once it is learned


class Setup(BaseModel, frozen=True, extra="forbid"):
    """How a model sees and learns. Relearning gives it another."""

    bundle_id: str
    config: LearningConfig

    @classmethod
    def of(cls, bundle_id: str, config: LearningConfig) -> "Setup":
        return cls(bundle_id=bundle_id, config=config.model_copy(update={"adapter_rate": rate_of(config)}))

    def changed(self, asked: dict[str, Any], bundle_id: str | None) -> "Setup":
        """Another adapter takes its own rate. A default that depends on what is asked for follows it."""
        kept = self.config.model_dump(exclude={"adapter_rate"} if "adapter" in asked else None)
        for name in ("adapt_blocks", "alpha", "adapter_rate"):
            others = {key: value for key, value in kept.items() if key != name}
            if kept.get(name) == getattr(Setup.of("", LearningConfig(**others)).config, name):
                asked = {name: getattr(Setup.of("", LearningConfig(**others | asked)).config, name)} | asked
        return Setup.of(bundle_id or self.bundle_id, LearningConfig(**kept | asked))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


class Identity(BaseModel, extra="forbid"):
    format: int = storage.FORMAT
    model_id: str
    bundle_id: str  # this and `config` are those of version 0
    config: LearningConfig
    latest: Setup | None = None  # once it has relearned; the log and the checkpoints decide
    name: str | None = None  # None: the default model, which goes by the server's --name
    keep: Keep = "files"  # unless a server is told otherwise
    seeded: bool = False  # version 0 is an export or a rebuild, not an empty model
    # Format 1's name for `config`. Its release parses this before it looks at `format`, so it stays, empty.
    learning: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """An earlier format's archive is not noted here, but shows in the data directory."""
        if not isinstance(stored, dict) or not isinstance(found := stored.get("format"), int):
            return stored
        storage.check_format(found, "the model")
        if found > 2:
            return stored
        stored, settings = dict(stored), stored.get("learning" if found == 1 else "config")
        keep = "thumbnails" if stored.pop("thumbnails", False) else "nothing"
        config = LearningConfig.model_validate(settings, context={"format": found})
        return stored | {"format": storage.FORMAT, "config": config, "learning": {}, "keep": keep}

    @classmethod
    def new(cls, setup: Setup, **others: Any) -> "Identity":
        return cls(model_id=uuid.uuid4().hex, bundle_id=setup.bundle_id, config=setup.config, **others)

    @property
    def first(self) -> Setup:
        return Setup(bundle_id=self.bundle_id, config=self.config)

    @property
    def setup(self) -> Setup:
        return self.latest or self.first

    def told(self, settings: ServerSettings, is_new: bool = False) -> "Identity":
        """A choice stays until a server is told another. For a new model, --no-thumbnails means no picture at all."""
        before = "nothing" if is_new and settings.thumbnails is False else self.keep
        if settings.archive or (settings.archive is None and before == "files"):
            return self.model_copy(update={"keep": "files"})
        has_thumbnails = before == "thumbnails" if settings.thumbnails is None else settings.thumbnails
        return self.model_copy(update={"keep": "thumbnails" if has_thumbnails else "nothing"})

    def check(self, bundle_id: str | None, asked: dict[str, Any], where: str) -> None:
        """Only what was asked for explicitly can conflict. The command that made a model starts it after relearning."""
        first, now = (each.config.model_dump() | {"bundle": each.bundle_id} for each in (self.first, self.setup))
        asked = {key: value for key, value in asked.items() if key not in LIVE} | {
            "bundle": bundle_id or self.bundle_id
        }
        if conflicts := [
            f"{key} {now[key]}, not {value}" for key, value in asked.items() if value not in (first[key], now[key])
        ]:
            raise ConfigError(
                f"the model in {where} has {'; '.join(conflicts)}. Start it as it is and change that with "
                "`streamalign relearn`, or start a new model with another --data-dir and --name"
            )
