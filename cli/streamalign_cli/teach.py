"""Commands that teach: `learn`, `feedback` and `retry`."""

import contextlib
import random
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.operate import confirm
from streamalign_cli.options import LOCAL, Key, Url, connect

commands = typer.Typer()
_PATIENCE_SECONDS = 600  # a restart or a takeover must not end a long stream


@commands.command()
def learn(
    path: Annotated[Path, typer.Argument(help="Class folders, or a CSV or JSON Lines manifest.")],
    url: Url = LOCAL,
    key: Key = None,
    batch_size: Annotated[int, typer.Option(min=1)] = 64,
    shuffle: Annotated[bool, typer.Option(help="Mix the classes, which suits the adapter.")] = True,
    seed: Annotated[int, typer.Option(help="Of the shuffle.")] = 0,
    again: Annotated[bool, typer.Option("--again", help="Also send files that this model has had from here.")] = False,
) -> None:
    """Stream labeled images to a server. A rerun learns nothing twice."""
    from streamalign_cli.journal import Journal
    from streamalign_cli.teaching import Teaching
    from streamalign_client import read_labeled

    items = read_labeled(path)
    if shuffle:
        random.Random(seed).shuffle(items)
    with connect(url, key, retry_seconds=30) as client:
        model = client.model()
    with (
        connect(url, key, _PATIENCE_SECONDS) as client,
        contextlib.closing(Journal(model.model_id)) as journal,
        terminal.Bars() as bars,
    ):
        teaching = Teaching(client, journal, bars.counter("Learning", len(items)))
        teaching.run(items, batch_size, model.limits, again)
    terminal.say(teaching.summary())
    if teaching.failed or teaching.unreadable == len(items):
        raise typer.Exit(1)


@commands.command()
def feedback(
    label: str,
    ids: Annotated[list[str], typer.Argument(help="From `predict --keep` or `review`.")],
    url: Url = LOCAL,
    key: Key = None,
) -> None:
    """Give held images a label."""
    with connect(url, key) as client:
        confirm(client.feedback(ids, [label] * len(ids), wait=True))


@commands.command()
def retry(version: int, url: Url = LOCAL, key: Key = None) -> None:
    """Send a failed batch again."""
    with connect(url, key) as client:
        confirm(client.retry(version, wait=True))
