"""`score`."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Device, Json, Key, ModelName, Url, connect
from streamalign_cli.reading import Data, DryRun, GoodOnDryRun, show_understood, with_reading

if TYPE_CHECKING:
    from streamalign_data import Reading

commands = typer.Typer()
_MISSED = 3  # the exit status; 1 is an error, and 2 a wrong flag


@commands.command()
@with_reading
def score(
    data: Data,
    reading: "Reading",
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    export: Annotated[Path | None, typer.Option(help="Score this file, with no server.")] = None,
    snapshot: Annotated[str | None, typer.Option(help="Score this snapshot, not the live model.")] = None,
    against: Annotated[str | None, typer.Option(help="Compare with this export file, or else snapshot.")] = None,
    floor: Annotated[
        list[str] | None, typer.Option(help="Exit with 3 below this percentage: 90 for accuracy, or as in caught=80.")
    ] = None,
    ceiling: Annotated[list[str] | None, typer.Option(help="Exit with 3 above it, as in false_rejects=8.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page, with the worst mistakes.")] = None,
    keep_taught: Annotated[bool, typer.Option("--keep-taught", help="Also score images that it learned.")] = False,
    device: Device = "auto",
    dry_run: DryRun = False,
    good: GoodOnDryRun = None,
    json: Json = False,
) -> None:
    """Score a model as it stands on labeled images. It learns nothing, and its drift is left alone."""
    from streamalign_cli.scoring import figures, subjects, text
    from streamalign_cli.scoring.bounds import Bound
    from streamalign_client import ClientError
    from streamalign_data import DataSet

    bounds = [
        Bound.parse(each, is_floor) for is_floor, given in ((True, floor), (False, ceiling)) for each in given or ()
    ]
    if export and snapshot:
        raise ClientError("give --export or --snapshot, not both; to compare them, give one as --against")
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise ClientError(f"--report is {report}; give a file in a folder that exists")
    if dry_run:
        found = DataSet(data, replace(reading, good=good or ()))
        return show_understood(found, found.to_score(), json)
    with contextlib.ExitStack() as stack:

        def saved(name: str) -> subjects.Subject:
            with connect(url, key, model=model) as client:
                return subjects.of_snapshot(client, name, device)

        if export:
            subject = subjects.of_export(export, device)
        elif snapshot:
            subject = saved(snapshot)
        else:
            subject = subjects.live(stack.enter_context(connect(url, key, retry_seconds=30, model=model)))
        rival = None
        if against:
            rival = subjects.of_export(Path(against), device) if Path(against).is_file() else saved(against)
        found = DataSet(data, replace(reading, good=subject.good_names))
        part, models = found.to_score(), [subject, *filter(None, [rival])]
        for scored in models:
            scored.check(part)
        items = list(part) if keep_taught else subjects.untaught(part, models)
        with terminal.Bars() as bars:
            outcomes, taught = subject.take(items, bars), len(part) - len(items)
            result = {"data": found.location} | figures.summarize(subject, outcomes, len(items), taught)
            if rival:
                theirs = rival.take(items, bars)
                result["against"] = figures.summarize(rival, theirs, len(items), taught)
                result["changes"] = figures.compare(outcomes, theirs, bool(subject.good and rival.good))
        result["missed"] = [miss for bound in bounds if (miss := bound.miss(result))]
        if json:
            terminal.say_json(result)
        else:
            text.show(result)
        if report:
            from streamalign_cli.scoring.report import write

            write(report, result, subject, outcomes)
    for miss in result["missed"]:
        typer.echo(f"Missed: {miss}", err=True)
    raise typer.Exit(_MISSED if result["missed"] else 0)
