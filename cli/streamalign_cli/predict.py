"""`predict`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect

if TYPE_CHECKING:
    from streamalign_client import Item

commands = typer.Typer()
logger = logging.getLogger(__name__)
_REJECTED = 3  # the exit status; 1 is an error, and 2 a wrong flag


@commands.command()
def predict(
    paths: Annotated[list[str], typer.Argument(help="Images, or folders, archives or URLs of them.")],
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    top_k: Annotated[int, typer.Option(min=1)] = 5,
    keep: Annotated[bool, typer.Option("--keep", help="Hold the images on the server for feedback.")] = False,
    explain: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Name the nearest learned samples, and draw heat maps here.")
    ] = None,
    examples: Annotated[int, typer.Option(min=0, max=100, help="Name so many of the nearest learned samples.")] = 0,
    features: Annotated[bool, typer.Option("--features", help="Add each image's feature vector to --json.")] = False,
    include: Annotated[list[str] | None, typer.Option(help="Only files or folders like this, as in '*.jpg'.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="No files or folders like this.")] = None,
    fail_on_reject: Annotated[
        bool, typer.Option("--fail-on-reject", help="Exit with 3 unless an inspection model passes every image.")
    ] = False,
    json: Json = False,
) -> None:
    """Classify images."""
    from streamalign_cli import batches
    from streamalign_client import ClientError, Predictions, ReadError
    from streamalign_data import Reading, read_unlabeled

    reading = Reading(include=include or (), exclude=exclude or ())
    items = [item for path in paths for item in read_unlabeled(path, reading)]
    if not items:
        raise ReadError(f"there are no images in {', '.join(paths)}")
    rows: list[dict[str, Any]] = []
    with connect(url, key, retry_seconds=30, model=model) as client, terminal.Bars() as bars:
        advance, facts, overlays = bars.counter("Predicting", len(items)), client.model(), None
        if fail_on_reject and not facts.inspection:
            raise ClientError("--fail-on-reject needs an inspection model, since only that gives verdicts")
        if explain and facts.inspection:
            from streamalign_cli.pictures import Overlays

            overlays = Overlays(explain, facts.defect_threshold, facts.learning["white_level"])
        elif explain:
            logger.warning("Only a model with `good` classes has heat maps, so nothing is written to %s", explain)

        def ask(batch: batches.Batch) -> Predictions:
            contents, names = [each.content for each in batch], [each.item.name for each in batch]
            return client.predict(
                contents,
                top_k=top_k,
                keep=keep,
                explain=bool(explain),
                examples=examples,
                features=features,
                names=names,
            )

        def skip(item: "Item", reason: str) -> None:
            batches.warn_skipped(item, reason)
            advance(1)

        for batch, answer in batches.answered(items, ask, facts.limits, skip):
            for (item, content, *_), each in zip(batch, answer.predictions, strict=True):
                row = {"path": item.location, **each.model_dump(exclude_none=True)}
                row |= {"verdict": each.verdict} if facts.inspection else {"sure_label": each.sure_label}
                if overlays and each.heatmap:
                    row["overlay"] = str(overlays.write(item.name, content, each))
                rows.append(row)
            for warning in answer.warnings:
                logger.warning("In the batch from %s: %s", terminal.plain(batch[0].item.location), warning)
            advance(len(batch))
    if json:
        terminal.say_json(rows)
    else:
        _show(rows, examples or 1)
        if overlays:
            terminal.say(f"Wrote {overlays.count} heat maps to {explain}")
    if any(row.get("verdict", "") is None for row in rows):
        logger.warning("There is no verdict until the model has enough good images; `streamalign status` says how many")
    if len(rows) < len(items):
        raise typer.Exit(1)
    if fail_on_reject and any(row["verdict"] != "pass" for row in rows):
        raise typer.Exit(_REJECTED)


def _show(rows: list[dict[str, Any]], examples: int) -> None:
    lines = [
        {
            "image": row["path"],
            "verdict": row.get("verdict") or "",
            "defect score": f"{row['defect_score']:.2f}" if "defect_score" in row else "",
            "label": row["label"],
            "confidence": terminal.percent(row["confidence"]),
            "regions": terminal.some([each["label"] for each in row["regions"]]) if row.get("regions") else "",
            "sure label": row.get("sure_label") or "",
            "": "unknown" if row["unknown"] else "",
            "id": row.get("id", ""),
            "nearest learned": ", ".join(
                f"{each['label']} {each.get('name') or each['id']}" for each in row.get("examples", ())[:examples]
            ),
        }
        for row in rows
    ]
    shown = [name for name in (lines[0] if lines else ()) if any(line[name] for line in lines)]
    terminal.table(shown, ([line[name] for name in shown] for line in lines))
