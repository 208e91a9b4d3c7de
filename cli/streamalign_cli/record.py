"""Commands for the predictions that a model has kept, and for its events."""

import logging
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.operate import erase
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect

if TYPE_CHECKING:
    from streamalign_client import Gap

commands = typer.Typer()
predictions = typer.Typer(help="List, export, view and erase kept predictions.", no_args_is_help=True)
commands.add_typer(predictions, name="predictions")
logger = logging.getLogger(__name__)
_PAGE = 1000
_WHY = {"room": "went to make room", "age": "were too old", "unrecorded": "could not be kept"}


def _moment(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no time; write it as in 2027-03-01 or 2027-03-01T06:00") from None


def _local(moment: float) -> str:
    return datetime.fromtimestamp(moment).isoformat(" ", "seconds")


Verdict = Annotated[str | None, typer.Option(help="pass or reject.")]
Label = Annotated[str | None, typer.Option(help="Only those with this answer.")]
Since = Annotated[
    float | None, typer.Option(parser=_moment, metavar="TIME", help="As in 2027-03-01T06:00, in local time.")
]
Until = Annotated[float | None, typer.Option(parser=_moment, metavar="TIME", help="Only those before it.")]


@predictions.command("list")
def list_predictions(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    verdict: Verdict = None,
    label: Label = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=_PAGE)] = 50,
    json: Json = False,
) -> None:
    """Show the newest."""
    with connect(url, key, model=model) as client:
        page = client.predictions(verdict=verdict, label=label, since=since, until=until, limit=limit)
        keep = client.model().learning["keep"]
    if json:
        terminal.say_json([each.model_dump() for each in page.predictions])
    elif not page.predictions:
        terminal.say(f"No kept prediction matches. `keep` is {keep}; `streamalign settings --keep` changes that.")
    else:
        terminal.table(
            ["id", "time", "verdict", "label", "confidence", "taught as", "name"],
            (
                [
                    *(each.id, _local(each.time), each.verdict or "-", each.label, terminal.percent(each.confidence)),
                    *(each.given_label or "-", each.name or ""),
                ]
                for each in page.predictions
            ),
        )
    if page.next_offset is not None:
        logger.warning("These are %d of %d; --limit shows more, and `export` all", len(page.predictions), page.total)
    _warn_of(page.gaps)


@predictions.command()
def export(
    file: Path,
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    verdict: Verdict = None,
    label: Label = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write all that match as a CSV file."""
    with connect(url, key, model=model) as client:
        client.export_predictions(file, verdict=verdict, label=label, since=since, until=until)
        _warn_of(client.predictions(since=since, until=until, limit=1).gaps)
    terminal.say(f"Wrote {file}")


@predictions.command()
def image(
    id_: Annotated[str, typer.Argument(metavar="ID")],
    file: Path,
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
) -> None:
    """Write a prediction's whole picture; PNG unless it came as JPEG."""
    with connect(url, key, model=model) as client:
        content = client.prediction_image(id_)
    file.touch(0o600)
    file.write_bytes(content)
    terminal.say(f"Wrote {file}")


predictions.command()(erase)


@commands.command()
def forward(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    webhook: Annotated[
        str | None, typer.Option(envvar="STREAMALIGN_WEBHOOK", metavar="URL", help="POST each event here.")
    ] = None,
    mqtt: Annotated[
        str | None,
        typer.Option(envvar="STREAMALIGN_MQTT", metavar="URL", help="As in mqtts://user:password@host/topic."),
    ] = None,
    header: Annotated[list[str] | None, typer.Option(help="For the webhook, as in 'X-Token: 123'.")] = None,
    event: Annotated[list[str] | None, typer.Option(help="Only these: prediction, update or drift.")] = None,
    state: Annotated[Path | None, typer.Option(help="The file that notes how far it has come.")] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="On its first run, also send the events so far.")
    ] = False,
) -> None:
    """Send a model's events to a webhook or an MQTT broker, each at least once."""
    from streamalign_cli import forwarding, receivers
    from streamalign_client import Client

    if bool(webhook) == bool(mqtt) or (mqtt and header):
        raise typer.BadParameter("give either --webhook, with any --header, or --mqtt")
    if unknown := set(event or ()) - forwarding.EVENTS:
        raise typer.BadParameter(f"{unknown.pop()!r} is no event; give {', '.join(sorted(forwarding.EVENTS))}")
    receiver = receivers.Webhook(webhook, header or ()) if webhook else receivers.Broker(str(mqtt))
    with Client(url, model=model, key=key, retry_seconds=2) as client:
        forwarding.forward(client, receiver, set(event or forwarding.EVENTS), state, from_start)


def _warn_of(gaps: list["Gap"]) -> None:
    for each in gaps:
        span = f"from {_local(each.since)} to {_local(each.until)}"
        logger.warning("The record has a gap: %d predictions %s %s", each.count, span, _WHY[each.reason])
