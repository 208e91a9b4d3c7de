"""Commands that teach: `learn`, `feedback` and `retry`."""

import contextlib
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.operate import confirm
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect
from streamalign_cli.reading import Data, DryRun, GoodOnDryRun, show_understood, with_reading

if TYPE_CHECKING:
    from streamalign_data import Reading

commands = typer.Typer()
_PATIENCE_SECONDS = 600  # a restart or a takeover must not end a long stream


@commands.command()
@with_reading
def learn(
    path: Data,
    reading: "Reading",
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    batch_size: Annotated[int, typer.Option(min=1)] = 64,
    shuffle: Annotated[
        bool | None, typer.Option(help="Mix the classes, which suits the adapter. [default: unless the model inspects]")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Of the shuffle. With it, batches also arrive in order.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also teach files that were erased, retracted or relabeled.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on teaching files as they appear.")] = False,
    dry_run: DryRun = False,
    good: GoodOnDryRun = None,
    json: Json = False,
) -> None:
    """Stream labeled images to a server. A rerun learns nothing twice."""
    from dataclasses import asdict, replace

    from streamalign_cli.incoming import Watch
    from streamalign_cli.journal import LearnedWithoutIds
    from streamalign_cli.teaching import Plan, Teaching, good_classes
    from streamalign_data import Copies, DataSet

    if dry_run:
        found = DataSet(path, replace(reading, good=good or ()))
        show_understood(found, found.to_teach(), json)
        return
    if good:
        raise typer.BadParameter("it goes with --dry-run; a model knows its own good classes", param_hint="--good")
    plan = Plan(batch_size, shuffle, seed, again)
    if watch:
        if again or json:
            raise typer.BadParameter("it goes with neither --again nor --json", param_hint="--watch")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            Watch(path, reading, plan).run(lambda: connect(url, key, model=model))
        return
    with connect(url, key, retry_seconds=30, model=model) as client:
        facts = client.model()
        reading = replace(reading, good=good_classes(client, facts))
    part = DataSet(path, reading).to_teach()
    with connect(url, key, _PATIENCE_SECONDS, model=model) as client, terminal.Bars() as bars:
        teaching = Teaching(client, LearnedWithoutIds(client, facts), Copies(), bars.counter("Learning", len(part)))
        tally = teaching.run(plan.order(part, facts), plan, facts)
    if json:
        terminal.say_json(asdict(tally))
    else:
        terminal.say(tally)
    if tally.failed or tally.unreadable == len(part):
        raise typer.Exit(1)


@commands.command()
def feedback(
    label: str,
    ids: Annotated[list[str], typer.Argument(help="From `predict --keep` or `review`.")],
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
) -> None:
    """Give held images a label."""
    with connect(url, key, model=model) as client:
        confirm(client.feedback(ids, [label] * len(ids), wait=True))


@commands.command()
def retry(version: int, url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Send a failed batch again."""
    with connect(url, key, model=model) as client:
        confirm(client.retry(version, wait=True))
