"""`relearn`, in a running server, and `rebuild`, which does the same into a new data directory."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Config, Device, Key, ModelName, Url, connect

if TYPE_CHECKING:
    from streamalign_client import Client

commands = typer.Typer()
ImageSize = Annotated[
    int | None, typer.Option(help="The side of a square with as many pixels as the model sees. [default: as it is]")
]
NewMethod = Annotated[str | None, typer.Option(help="guarded, streamalign or memory. [default: as it is]")]
AllowGaps = Annotated[bool, typer.Option("--allow-gaps", help="Go on without the samples that have no image.")]
_POLL_SECONDS = 0.3


@commands.command()
def relearn(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    bundle: Annotated[str | None, typer.Option(help="A name that `status --json` lists. [default: as it is]")] = None,
    image_size: ImageSize = None,
    method: NewMethod = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file, for its [learning] table.")] = None,
    allow_gaps: AllowGaps = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would change, and what is lacking.")
    ] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop the relearning that is under way.")] = False,
) -> None:
    """Learn the kept images again with another bundle or settings, while the model serves and learns."""
    from streamalign_cli.config import ConfigFile

    learning = ConfigFile(config).learning(bundle=bundle, image_size=image_size, method=method)
    if cancel and (dry_run or learning):
        raise typer.BadParameter("it goes with neither --dry-run nor new settings", param_hint="--cancel")
    with connect(url, key, retry_seconds=300, model=model) as client:
        if cancel:
            client.cancel_relearn(wait=True)
            return terminal.say("Cancelled. The model stays as it is.")
        facts, plan = client.model(), client.plan_relearn(learning)
        changes = [
            (name, f"{facts.learning[name]} to {'the default' if plan.learning[name] is None else plan.learning[name]}")
            for name in learning
            if plan.learning[name] != facts.learning[name]
        ]
        lacking = [("lacks images", f"{each.label}: {each.images} of {each.samples}") for each in plan.lacking]
        terminal.table([], [*changes, ("samples", plan.samples), *lacking])
        if dry_run:
            return None
        if facts.relearning:
            raise typer.BadParameter("the model is relearning already; wait for that, or pass --cancel")
        way_back = f"before-relearn-{facts.version}"
        if allow_gaps or not plan.lacking:
            client.snapshot(way_back, wait=True)
        return _follow(client, client.relearn(learning, allow_gaps=allow_gaps, wait=True).version, way_back)


def _follow(client: "Client", since: int, way_back: str) -> None:
    from streamalign_client import ClientError

    terminal.say("The server goes on by itself if you leave. `streamalign relearn --cancel` stops it.")
    with terminal.Bars() as bars:
        while progress := (facts := client.model()).relearning:
            bars.show("relearn", "Relearning", progress.done, max(progress.total, 1))
            time.sleep(_POLL_SECONDS)
    before = facts.version + 1
    while before > since and (updates := client.updates("applied", 1000, before=before)):
        for update in (each for each in updates if each.version > since):
            if update.kind == "cancel_relearn":
                raise ClientError(
                    f"the model stays as it was: {(update.details or {}).get('reason') or 'it was cancelled'}"
                )
            if update.kind == "switch":
                terminal.say(f"Relearned {facts.samples} samples, and switched at version {update.version}.")
                return terminal.say(f"The way back is: streamalign snapshots restore {way_back}")
        before = updates[-1].version
    raise ClientError("the relearning has ended, but no report says how; see `streamalign status`")


@commands.command()
def rebuild(
    source: Annotated[Path, typer.Option("--from", help="A data directory that keeps its images.")],
    data_dir: Annotated[Path, typer.Option(help="The new data directory.")],
    model: Annotated[
        str | None, typer.Option(help="A named model, which becomes the new directory's default one.")
    ] = None,
    bundle: Annotated[Path | None, typer.Option(help="A folder or a name. [default: as it is]")] = None,
    image_size: ImageSize = None,
    method: NewMethod = None,
    allow_gaps: AllowGaps = False,
    redis_url: Annotated[str | None, typer.Option(help="The old server's, if it has an external one.")] = None,
    device: Device = "auto",
    config: Config = None,
) -> None:
    """Relearn with no server, into a new data directory."""
    from streamalign.encoder.hardware import tune_process
    from streamalign_cli.config import ConfigFile
    from streamalign_server.rebuild import rebuild as run

    tune_process()
    file = ConfigFile(config)
    settings = file.server(data_dir=source, redis_url=redis_url, device=device).model_copy(update={"bundle": bundle})
    with terminal.Bars() as bars:
        state = run(
            settings,
            data_dir,
            file.learning(method=method, image_size=image_size),
            model=model,
            allow_gaps=allow_gaps,
            on_progress=lambda *at: bars.show("rebuild", "Relearning", *at),
        )
    terminal.say(f"Relearned {state.samples} samples. Serve them with: streamalign serve --data-dir {data_dir}")
