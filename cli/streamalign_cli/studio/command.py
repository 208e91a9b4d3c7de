"""`label-studio`."""

import contextlib
import logging
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Key, ModelName, Url, connect

commands = typer.Typer()


@commands.command()
def label_studio(
    project: Annotated[int, typer.Option(help="The project's number, as in its page's address.")],
    token: Annotated[str, typer.Option(envvar="LABEL_STUDIO_API_KEY", help="An access token of Label Studio.")],
    studio_url: Annotated[str, typer.Option(envvar="LABEL_STUDIO_URL")] = "http://localhost:8080",
    control: Annotated[str | None, typer.Option(help="The Choices or Taxonomy to use, if there are several.")] = None,
    host: Annotated[str, typer.Option(help="Where to listen for Label Studio.")] = "127.0.0.1",
    port: int = 9090,
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
) -> None:
    """Be a Label Studio project's ML backend: pre-label its tasks, and learn its annotations."""
    import uvicorn

    from streamalign_cli.studio.api import Project
    from streamalign_cli.studio.backend import make_app
    from streamalign_cli.studio.form import Form
    from streamalign_client import ClientError

    logging.getLogger("streamalign_cli.studio").setLevel(logging.INFO)
    with contextlib.closing(Project(studio_url, token, project)) as studio:
        Form.parse(studio.label_config(), control)
        with connect(url, key, model=model) as client:
            if client.model().scope != "admin":
                raise ClientError("give an admin key, since a deleted annotation erases its sample")
            terminal.say(f"In the project's Settings, under Model, connect http://{host}:{port}")
            uvicorn.run(make_app(studio, client, control), host=host, port=port, log_level="warning")
