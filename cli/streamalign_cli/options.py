"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from streamalign_client import Client

LOCAL = "http://127.0.0.1:8000"
Url = Annotated[str, typer.Option(envvar="STREAMALIGN_URL", help="The server.")]
Key = Annotated[str | None, typer.Option(envvar="STREAMALIGN_KEY", help="A key, if the server has any.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Config = Annotated[Path | None, typer.Option(envvar="STREAMALIGN_CONFIG", help="A TOML file of settings.")]
BundleDir = Annotated[Path | None, typer.Option("--bundle", help="A bundle from prep. [default: DINOv2-small]")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Method = Annotated[str | None, typer.Option(help="guarded, streamalign or memory. [default: guarded]")]


def connect(url: str, key: str | None, retry_seconds: float = 5) -> "Client":
    from streamalign_client import Client

    return Client(url, key=key, retry_seconds=retry_seconds)
