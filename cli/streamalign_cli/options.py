"""Options that several commands share."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from streamalign_client import Client

logger = logging.getLogger(__name__)

LOCAL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="STREAMALIGN_URL", help="The server.")]
Key = Annotated[str | None, typer.Option(envvar="STREAMALIGN_KEY", help="A key, if the server has any.")]
ModelName = Annotated[
    str | None, typer.Option("--model", envvar="STREAMALIGN_MODEL", help="A named model. [default: the server's own]")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Config = Annotated[Path | None, typer.Option(envvar="STREAMALIGN_CONFIG", help="A TOML file of settings.")]
BundleDir = Annotated[
    Path | None,
    typer.Option("--bundle", help="A bundle from prep, or the name small, base or siglip. [default: small]"),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Method = Annotated[str | None, typer.Option(help="guarded, streamalign or memory. [default: guarded]")]


def connect(url: str, key: str | None, retry_seconds: float = 10, *, model: str | None = None) -> "Client":
    """A client of a server that is ready. One that is starting is waited for."""
    from streamalign_client import Client

    client = Client(url, model=model, key=key, retry_seconds=retry_seconds)
    client.wait_until_ready(
        on_wait=lambda reason: logger.warning("Waiting for the server at %s: %s", client.url, reason)
    )
    return client


def state_folder() -> Path:
    """Where commands note how far they have come."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "streamalign")
