"""`compare`."""

import logging
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect
from streamalign_cli.relearn import relearn

if TYPE_CHECKING:
    from streamalign_client import Client, Comparison

commands = typer.Typer()
logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.5


@commands.command()
def compare(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    bundle: Annotated[list[str] | None, typer.Option(help="A bundle to try. [default: all]")] = None,
    image_size: Annotated[list[int] | None, typer.Option(help="A size to try each at. [default: its own]")] = None,
    images: Annotated[int, typer.Option(help="The most kept images to try on.")] = 500,
    json: Json = False,
) -> None:
    """Try the bundles and sizes on a model's kept images, and show each one's accuracy and cost."""
    with connect(url, key, retry_seconds=60, model=model) as client:
        found = _finished(client, client.compare(bundle or None, image_size or None, images))
    if found.error:
        logger.warning("Not tried: %s", terminal.plain(found.error))
    if json:
        return terminal.say_json([row.model_dump() for row in found.rows])
    terminal.say(f"On {found.images} images of {found.classes} classes, each judged with its scene left out:")
    rows = (
        [
            row.bundle or "(its own)",
            row.image_size,
            f"{row.accuracy:.1%} ± {100 * row.margin:.1f}",
            f"{row.milliseconds:.1f}",
            ", ".join(word for word in ("current", "best") if getattr(row, word)),
        ]
        for row in found.rows
    )
    terminal.table(["bundle", "size", "accuracy", "ms an image", ""], rows)
    [best] = [row for row in found.rows if row.best]
    if any(row.current and row.accuracy >= best.accuracy - best.margin / 2 for row in found.rows):
        return terminal.say("None is clearly better than the current one.")
    flags = {"--bundle": best.bundle, "--image-size": best.image_size, "--model": model}
    terminal.say("To switch: streamalign relearn", *(f"{flag} {value}" for flag, value in flags.items() if value))
    if sys.stdin.isatty() and sys.stdout.isatty() and typer.confirm("Relearn now?"):
        relearn(url, key, model, bundle=best.bundle, image_size=best.image_size)
    return None


def _finished(client: "Client", found: "Comparison") -> "Comparison":
    from streamalign_client import ClientError

    try:
        with terminal.Bars() as bars:
            while found.status == "running":
                bars.show("compare", "Comparing", found.done, found.total)
                time.sleep(_POLL_SECONDS)
                found = client.comparison()
    except KeyboardInterrupt:
        client.stop_comparing()
        raise
    if found.status != "done":
        raise ClientError(f"the comparison has no result: {found.error or 'it was stopped'}")
    return found
