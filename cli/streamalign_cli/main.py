"""The command tree. Each command imports what it needs when it runs, so that help is instant."""

import gc
import io
import logging
import sys

import typer

from streamalign_cli import (
    compare,
    edge,
    models,
    offline,
    operate,
    predict,
    query,
    record,
    relearn,
    samples,
    score,
    serve,
    teach,
    watch,
)
from streamalign_cli.studio import command as studio

app = typer.Typer(
    help="An image classifier that keeps learning in production.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_ASKING = (predict, watch, score, query, samples, record)
for module in (serve, teach, *_ASKING, operate, models, offline, relearn, compare, edge, studio):
    app.add_typer(module.commands)


def main() -> None:
    from streamalign_cli.terminal import LogHandler

    gc.set_threshold(50_000)  # importing torch makes millions of objects that the collector would walk again and again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash a terminal that cannot show it
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[LogHandler()])
    for package in ("streamalign", "streamalign_prep", "streamalign_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(prog_name="streamalign")
    except Exception as error:
        if not _is_expected(error):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def _is_expected(error: Exception) -> bool:
    """By name, since importing the core's errors would import torch."""
    return any(kind.__name__ in ("StreamAlignError", "ClientError", "OSError") for kind in type(error).__mro__)
