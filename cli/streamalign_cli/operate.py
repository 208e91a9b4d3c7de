"""Commands that correct a model: classes, batches, samples and snapshots. Each waits until its change is applied."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import naming, terminal
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect

if TYPE_CHECKING:
    from streamalign_client import ClassInfo, Update

commands = typer.Typer()
classes = typer.Typer(help="Add, list, rename, merge and delete classes, and free aliases.", no_args_is_help=True)
snapshots = typer.Typer(help="Save, restore and export snapshots.", no_args_is_help=True)
commands.add_typer(classes, name="classes")
commands.add_typer(snapshots, name="snapshots")


def confirm(update: "Update") -> None:
    terminal.say(
        f"Applied as version {update.version}" + (f"; {update.removed} samples removed" if update.removed else "")
    )
    for warning in update.warnings:
        terminal.say("Warning:", warning)


@commands.command()
def retract(version: int, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Take one batch back, and keep later learning."""
    with connect(url, key, model=model) as client:
        confirm(client.retract(version, wait=True))


@commands.command()
def erase(sample_ids: list[str], url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Take samples or kept predictions back by their ids, with their pictures."""
    with connect(url, key, model=model) as client:
        confirm(client.erase(sample_ids, wait=True))


@commands.command()
def reset_adapter(url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Forget all gradient steps, and keep the memory."""
    with connect(url, key, model=model) as client:
        confirm(client.reset_adapter(wait=True))


classes.command()(naming.add)


@classes.command("list")
def list_classes(url: Url = LOCAL, key: Key = None, model: ModelName = None, json: Json = False) -> None:
    """Show each class with its samples, its recall on those left out, what it is confused with, and its aliases."""
    with connect(url, key, model=model) as client:
        found = client.classes()
    if json:
        terminal.say_json([each.model_dump() for each in found])
    else:
        terminal.table(
            ["label", "samples", "recall", "", "confused with", "aliases"],
            (
                [
                    each.label,
                    each.samples,
                    _recall(each),
                    "needs photos" * each.needs_photos,
                    ", ".join(f"{other.label} ({other.count})" for other in each.confused_with),
                    ", ".join(each.aliases),
                ]
                for each in found
            ),
        )


def _recall(info: "ClassInfo") -> str:
    return "-" if info.recall is None else f"{terminal.percent(info.recall)} of {info.recall_samples}"


@classes.command()
def rename(label: str, to: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Rename a class. The old label stays as an alias."""
    with connect(url, key, model=model) as client:
        confirm(client.rename(label, to, wait=True))


@classes.command()
def unalias(alias: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Free an alias, so that it can name a class of its own."""
    with connect(url, key, model=model) as client:
        confirm(client.unalias(alias, wait=True))


@classes.command()
def merge(label: str, to: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Make the class LABEL part of the class TO."""
    with connect(url, key, model=model) as client:
        confirm(client.merge(label, to, wait=True))


@classes.command()
def delete(label: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Delete a class and its stored images."""
    with connect(url, key, model=model) as client:
        confirm(client.delete(label, wait=True))


@snapshots.command("list")
def list_snapshots(url: Url = LOCAL, key: Key = None, model: ModelName = None, json: Json = False) -> None:
    """Show named and periodic snapshots."""
    with connect(url, key, model=model) as client:
        found = client.snapshots()
    if json:
        terminal.say_json([each.model_dump() for each in found])
    else:
        terminal.table(
            ["name", "version", "samples", "taken"],
            ([each.name, each.version, each.samples, terminal.ago(each.time)] for each in found),
        )


@snapshots.command()
def create(name: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Save the model under a name."""
    with connect(url, key, model=model) as client:
        confirm(client.snapshot(name, wait=True))


@snapshots.command()
def restore(name: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Go back to a snapshot, as a new version."""
    with connect(url, key, model=model) as client:
        confirm(client.restore(name, wait=True))


@snapshots.command("delete")
def delete_snapshot(name: str, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Delete a snapshot."""
    with connect(url, key, model=model) as client:
        confirm(client.delete_snapshot(name, wait=True))


@snapshots.command()
def export(
    name: str,
    file: Path,
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    backup: Annotated[
        bool, typer.Option("--backup", help="Add the guard's held-out samples, from which pictures can be recovered.")
    ] = False,
) -> None:
    """Write a snapshot as one file, for `serve --from-export` or Python."""
    with connect(url, key, model=model) as client:
        client.export(name, file, backup=backup)
    terminal.say(f"Wrote {file}")
