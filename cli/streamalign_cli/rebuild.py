"""`rebuild`, which needs no server."""

from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import Config, Device

commands = typer.Typer()


@commands.command()
def rebuild(
    source: Annotated[Path, typer.Option("--from", help="A data directory with an archive.")],
    data_dir: Annotated[Path, typer.Option(help="The new data directory.")],
    model: Annotated[
        str | None, typer.Option(help="A named model, which becomes the new directory's default one.")
    ] = None,
    bundle: Annotated[Path | None, typer.Option(help="[default: the old one]")] = None,
    method: Annotated[str | None, typer.Option(help="[default: the old one]")] = None,
    allow_gaps: Annotated[bool, typer.Option("--allow-gaps", help="Go on even if the archive lacks images.")] = False,
    device: Device = "auto",
    config: Config = None,
) -> None:
    """Relearn an archived stream with another bundle or settings."""
    from streamalign import Bundle
    from streamalign.encoder.hardware import tune_process
    from streamalign_cli.config import ConfigFile
    from streamalign_server.rebuild import rebuild as run

    tune_process()
    with terminal.Bars() as bars:
        state = run(
            source,
            data_dir,
            Bundle.load(bundle) if bundle else None,
            ConfigFile(config).learning(method=method),
            model=model,
            device=device,
            allow_gaps=allow_gaps,
            on_progress=lambda *at: bars.show("rebuild", "Relearning", *at),
        )
    terminal.say(f"Relearned {state.samples} samples. Serve them with: streamalign serve --data-dir {data_dir}")
