"""What makes a model the one it is. Both the data directory and Redis keep it."""

import uuid
from typing import Any

from pydantic import BaseModel, model_validator

from streamalign import storage
from streamalign.adaptation.adapters import ADAPTERS
from streamalign.bundle import Bundle
from streamalign.config import LIVE, LearningConfig
from streamalign.errors import ConfigError


class Identity(BaseModel, extra="forbid"):
    format: int = storage.FORMAT
    model_id: str
    bundle_id: str
    config: LearningConfig
    name: str | None = None  # None: the default model, which goes by the server's --name
    thumbnails: bool = False  # unless a server is told otherwise
    seeded: bool = False  # version 0 is an export or a rebuild, not an empty model
    # Format 1's name for `config`. Its release parses this before it looks at `format`, so it stays, empty.
    learning: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or not isinstance(found := stored.get("format"), int):
            return stored
        storage.check_format(found, "the model")
        if found > 1:
            return stored
        config = LearningConfig.model_validate(stored.get("learning"), context={"format": found})
        return stored | {"format": storage.FORMAT, "config": config, "learning": {}}

    @classmethod
    def new(cls, bundle: Bundle, learning: LearningConfig, seeded: bool = False, name: str | None = None) -> "Identity":
        rate = learning.adapter_rate or ADAPTERS[learning.adapter].default_rate
        resolved = learning.model_copy(update={"adapter_rate": rate})
        return cls(
            model_id=uuid.uuid4().hex,
            bundle_id=bundle.manifest.id,
            config=resolved,
            seeded=seeded,
            name=name,
            thumbnails=True,
        )

    def told(self, thumbnails: bool | None) -> "Identity":
        """What a server is told must outlast its log."""
        return self if thumbnails is None else self.model_copy(update={"thumbnails": thumbnails})

    def check(self, bundle_id: str, asked: dict[str, Any], where: str) -> None:
        """Stored settings win over defaults. Only what was asked for explicitly can conflict."""
        stored = self.config.model_dump() | {"bundle": self.bundle_id}
        asked = {key: value for key, value in asked.items() if key not in LIVE} | {"bundle": bundle_id}
        if conflicts := [f"{key} {stored[key]}, not {value}" for key, value in asked.items() if stored[key] != value]:
            raise ConfigError(
                f"the model in {where} has {'; '.join(conflicts)}. Start it as it was made, start a new model "
                "with another --data-dir and --name, or relearn its archive with `streamalign rebuild`"
            )
