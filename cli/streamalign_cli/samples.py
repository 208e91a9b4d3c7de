"""Commands for the samples that a model has learned."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.operate import confirm, erase
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect

commands = typer.Typer()
samples = typer.Typer(help="List, view, relabel and erase learned samples.", no_args_is_help=True)
commands.add_typer(samples, name="samples")
logger = logging.getLogger(__name__)
_PAGE = 1000


@samples.command("list")
def list_samples(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    label: Annotated[str | None, typer.Option(help="Only this class.")] = None,
    version: Annotated[int | None, typer.Option(help="Only those of this update.")] = None,
    suspect: Annotated[bool, typer.Option("--suspect", help="Only likely wrong labels, the worst first.")] = False,
    duplicates: Annotated[bool, typer.Option("--duplicates", help="Only near-copies, group by group.")] = False,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    json: Json = False,
) -> None:
    """Show the newest samples, or the most suspect."""
    found = []
    with connect(url, key, model=model) as client:
        for offset in range(0, limit, _PAGE):
            size = min(_PAGE, limit - offset)
            page = client.samples(
                label=label, version=version, suspect=suspect, duplicates=duplicates, offset=offset, limit=size
            )
            found += page.samples
            if page.next_offset is None:
                break
    if json:
        terminal.say_json([each.model_dump() for each in found])
    elif not found:
        terminal.say("No label is suspect." if suspect else "No sample in the retract window matches.")
    else:
        terminal.table(
            [
                *["group"] * duplicates,
                "id",
                "label",
                *(["looks like", "confidence"] if suspect else []),
                "version",
                "learned",
                "name",
            ],
            (
                [
                    *[each.group] * duplicates,
                    each.id,
                    each.label,
                    *([each.suggestion or "defect", terminal.percent(each.confidence)] if suspect else []),
                    each.version,
                    terminal.ago(each.time),
                    each.name or "",
                ]
                for each in found
            ),
        )
    if page.total > len(found):
        logger.warning("These are %d of %d; --limit shows more", len(found), page.total)


@samples.command()
def relabel(label: str, sample_ids: list[str], url: Url = LOCAL, key: Key = None, model: ModelName = None) -> None:
    """Give samples the label LABEL, as if they had come with it."""
    ids = [*dict.fromkeys(sample_ids)]
    with connect(url, key, model=model) as client:
        confirm(client.relabel(ids, [label] * len(ids), wait=True))


@samples.command()
def image(
    sample_id: str,
    file: Path,
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    full: Annotated[bool, typer.Option("--full", help="At its own resolution; PNG unless it came as JPEG.")] = False,
) -> None:
    """Write a sample's thumbnail as a JPEG file."""
    with connect(url, key, model=model) as client:
        content = client.sample_image(sample_id, full=full)
    file.touch(0o600)
    file.write_bytes(content)
    terminal.say(f"Wrote {file}")


samples.command()(erase)
