"""Commands for a server's models, and for the settings that change while they serve."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.operate import confirm
from streamalign_cli.options import LOCAL, Json, Key, Method, ModelName, Url, connect

commands = typer.Typer()
models = typer.Typer(help="Create, list and delete the server's models.", no_args_is_help=True)
commands.add_typer(models, name="models")


@models.command()
def create(
    name: str,
    url: Url = LOCAL,
    key: Key = None,
    method: Method = None,
    good: Annotated[
        list[str] | None, typer.Option(help="A class of sound parts, which makes this an inspection model.")
    ] = None,
    bundle: Annotated[
        str | None, typer.Option(help="A name that `status --json` lists. [default: the server's]")
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(help="The side of a square with as many pixels as it sees. [default: the bundle's]")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file, for its [learning] table.")] = None,
) -> None:
    """Make an empty model, with its own settings, versions and snapshots."""
    from streamalign_cli.config import ConfigFile

    learning = ConfigFile(config).learning(method=method, good=good or None, bundle=bundle, image_size=image_size)
    with connect(url, key) as client:
        client.create_model(name, learning)
    terminal.say(f"Created the model {name}. Teach it with: streamalign learn FOLDER --model {name}")


@models.command("list")
def list_models(url: Url = LOCAL, key: Key = None, json: Json = False) -> None:
    """Show each model with what it has learned."""
    with connect(url, key) as client:
        found = client.models()
    if json:
        return terminal.say_json([each.model_dump() for each in found])
    rows = (
        [
            each.name,
            each.version,
            each.samples,
            each.class_count,
            ", ".join(word for word in ("default", "inspection") if getattr(each, word)),
        ]
        for each in found
    )
    return terminal.table(["name", "version", "samples", "classes", ""], rows)


@models.command()
def delete(
    name: str,
    url: Url = LOCAL,
    key: Key = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even in a terminal.")] = False,
) -> None:
    """Delete a model for good, with its snapshots and stored images."""
    with connect(url, key) as client:
        if sys.stdin.isatty() and sys.stdout.isatty() and not yes:
            typer.confirm(f"Delete the model {name!r} with its snapshots? This cannot be undone.", abort=True)
        client.delete_model(name)
    terminal.say(f"Deleted the model {name}")


@commands.command()
def settings(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    class_prior: Annotated[str | None, typer.Option(help="uniform or observed.")] = None,
    unknown_rate: Annotated[
        float | None, typer.Option(help="The share of known images that may be flagged unknown, as in 0.05.")
    ] = None,
    target_precision: Annotated[
        float | None, typer.Option(help="How often a sure label must be right, as in 0.95.")
    ] = None,
    false_reject_rate: Annotated[
        float | None, typer.Option(help="The share of good parts that may be rejected, as in 0.05.")
    ] = None,
    min_defect_area: Annotated[
        float | None, typer.Option(help="The least share of the image that counts as a defect, as in 0.002.")
    ] = None,
    keep: Annotated[str | None, typer.Option(help="The predictions to keep: asked, rejects, unsure or all.")] = None,
    json: Json = False,
) -> None:
    """Show the settings that can change while a model serves, or change them."""
    with connect(url, key, model=model) as client:
        if (class_prior, unknown_rate, false_reject_rate, min_defect_area, keep, target_precision) != (None,) * 6:
            update = client.change_settings(
                class_prior=class_prior,
                unknown_rate=unknown_rate,
                false_reject_rate=false_reject_rate,
                min_defect_area=min_defect_area,
                keep=keep,
                target_precision=target_precision,
                wait=True,
            )
            if not json:
                confirm(update)
        facts = client.model()
    live = (
        "class_prior",
        "unknown_rate",
        "keep",
        *(["false_reject_rate", "min_defect_area"] if facts.learning.get("good") else ["target_precision"]),
    )
    values = {name: facts.learning[name] for name in live}
    if json:
        return terminal.say_json(values)
    return terminal.table([], [*values.items(), *(("warning", text) for text in facts.warnings)])
