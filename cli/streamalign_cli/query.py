"""Commands that only ask: `predict`, `status`, `review` and `updates`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect
from streamalign_cli.terminal import percent

commands = typer.Typer()
logger = logging.getLogger(__name__)
_BATCH = 32


@commands.command()
def predict(
    paths: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    top_k: Annotated[int, typer.Option(min=1)] = 5,
    keep: Annotated[bool, typer.Option("--keep", help="Hold the images on the server for feedback.")] = False,
    json: Json = False,
) -> None:
    """Classify images."""
    from streamalign_cli import batches
    from streamalign_client import Prediction, ReadError, find_images

    files = [file for path in paths for file in find_images(path)]
    if not files:
        raise ReadError(f"there are no images in {', '.join(map(str, paths))}")
    rows: list[tuple[Path, Prediction]] = []
    with connect(url, key, retry_seconds=30, model=model) as client, terminal.Bars() as bars:
        advance = bars.counter("Predicting", len(files))

        def skip(path: Path, reason: str) -> None:
            logger.warning("Skipping %s: %s", path, reason)

        for batch in batches.cut(files, Path, _BATCH, client.model().limits, skip):
            if sent := batches.send_readable(
                batch, Path, lambda part: client.predict(part, top_k=top_k, keep=keep), skip
            ):
                rows += zip(sent[0], sent[1].predictions, strict=True)
                for warning in sent[1].warnings:
                    logger.warning(warning)
            advance(len(batch))
    if json:
        terminal.say_json([{"path": str(path), **each.model_dump(exclude_none=True)} for path, each in rows])
    else:
        terminal.table(
            ["image", "label", "confidence", "", "id" if keep else ""],
            (
                [path, each.label, percent(each.confidence), "unknown" if each.unknown else "", each.id or ""]
                for path, each in rows
            ),
        )
    if len(rows) < len(files):
        raise typer.Exit(1)


@commands.command()
def status(url: Url = LOCAL, key: Key = None, model: ModelName = None, json: Json = False) -> None:
    """Show the model, its queue and its drift."""
    with connect(url, key, model=model) as client:
        facts, drift = client.model(), client.drift()
    if json:
        return terminal.say_json(facts.model_dump() | {"drift": drift.model_dump()})
    queued = "unknown" if facts.accepted_version is None else max(facts.accepted_version - facts.version, 0)
    verdict = "drifted" if drift.drifted else "class shift" if drift.class_shifted else "steady"
    traffic = (
        f"{verdict} (score {drift.score:.2f})"
        if drift.samples == drift.window
        else f"{drift.samples} of {drift.window} predictions"
    )
    rows = [
        ("model", f"{facts.method} on {facts.bundle['backbone']}, {facts.device}"),
        ("version", f"{facts.version} ({queued} queued)"),
        ("learned", f"{facts.samples} samples in {facts.class_count} classes"),
        ("recent accuracy", percent(facts.recent_accuracy)),
        ("held-out accuracy", percent(facts.audit["mix"] if facts.audit else None)),
        ("mix", ", ".join(f"{name} {weight:.2f}" for name, weight in facts.mix.items())),
        ("traffic", traffic),
        *(("problem", text) for text in facts.problems),
        *(("warning", text) for text in facts.warnings),
    ]
    return terminal.table([], rows)


@commands.command()
def review(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    limit: Annotated[int, typer.Option(min=1, help="Groups.")] = 20,
    json: Json = False,
) -> None:
    """List held images most worth a label, similar ones grouped."""
    with connect(url, key, model=model) as client:
        groups = client.review(limit)
    if json:
        return terminal.say_json([group.model_dump() for group in groups])
    rows = (
        [len(each.images), each.suggestion or "(a new class)", " ".join(image.id for image in each.images)]
        for each in groups
    )
    return terminal.table(["images", "looks like", "ids"], rows)


@commands.command()
def updates(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    status: Annotated[str | None, typer.Option(help="queued, applied or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    json: Json = False,
) -> None:
    """List the latest updates with their reports."""
    with connect(url, key, model=model) as client:
        found = client.updates(status, limit)
    if json:
        return terminal.say_json([update.model_dump() for update in found])
    return terminal.table(
        ["version", "kind", "status", "samples", "accuracy before", "disputed", ""],
        (
            [
                each.version,
                each.kind,
                each.status,
                each.samples,
                percent(each.accuracy_before),
                len(each.disputed),
                each.error or "",
            ]
            for each in found
        ),
    )
