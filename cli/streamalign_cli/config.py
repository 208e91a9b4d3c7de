"""The one TOML file of `prep`, `serve`, `eval` and `rebuild`. Flags win over variables, and those over the file."""

import difflib
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_settings import SettingsError

from streamalign.config import LearningConfig
from streamalign.errors import ConfigError
from streamalign_server.settings import ServerSettings

if TYPE_CHECKING:
    from streamalign_prep import PrepConfig

Table = TypeVar("Table", bound=BaseModel)


def _prep_config() -> "type[PrepConfig]":
    from streamalign_prep import PrepConfig  # it imports torch, which `serve` must not wait for

    return PrepConfig


_TABLES: dict[str, Callable[[], type[BaseModel]]] = {
    "learning": lambda: LearningConfig,
    "prep": _prep_config,
    "server": lambda: ServerSettings,
}


class ConfigFile:
    def __init__(self, path: Path | None) -> None:
        try:
            self._tables = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read the config file {path}: {error}") from error
        for name, values in self._tables.items():
            if name not in _TABLES or not isinstance(values, dict):
                raise ConfigError(
                    f"{path}: {name!r} is not one of the tables {', '.join(f'[{each}]' for each in _TABLES)}"
                )
            _build(_TABLES[name](), values, f"{path}: [{name}] ")

    def learning(self, **flags: Any) -> dict[str, Any]:
        """Only what was given, since a data directory's own settings win over defaults."""
        return _build(LearningConfig, self._tables.get("learning", {}) | _given(flags)).model_dump(exclude_unset=True)

    def prep(self, **flags: Any) -> "PrepConfig":
        return _build(_prep_config(), self._tables.get("prep", {}) | _given(flags))

    def server(self, **flags: Any) -> ServerSettings:
        stronger = _build(ServerSettings, _given(flags)).model_dump(exclude_unset=True)
        return _build(ServerSettings, self._tables.get("server", {}) | stronger)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _build(kind: type[Table], values: dict[str, Any], where: str = "") -> Table:
    for name in values.keys() - kind.model_fields.keys():
        guess = difflib.get_close_matches(name.lower(), kind.model_fields, 1)
        hint = f"did you mean {guess[0]!r}?" if guess else f"the keys are {', '.join(kind.model_fields)}"
        raise ConfigError(f"{where}has no key {name!r}; {hint}")
    try:
        return kind(**values)
    except ValidationError as error:
        faults = (": ".join(map(str, (*each["loc"][:1], each["msg"]))) for each in error.errors())
        raise ConfigError(where + "; ".join(faults)) from error
    except SettingsError as error:  # a variable that must hold JSON
        raise ConfigError(f"{error}: it is not valid JSON") from error
