"""Commands that ask: `status`, `review` and `updates`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamalign_cli import terminal
from streamalign_cli.options import LOCAL, Json, Key, ModelName, Url, connect
from streamalign_cli.terminal import ago, percent, some

if TYPE_CHECKING:
    from streamalign_client import Model, Update

commands = typer.Typer()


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
        ("name", facts.name),
        (
            "model",
            f"{'inspection' if facts.inspection else facts.method} on {facts.bundle['backbone']} "
            f"at {facts.bundle['image_size']} px, {facts.device}",
        ),
        ("version", f"{facts.version} ({queued} queued)"),
        ("learned", f"{facts.samples} samples in {facts.class_count} classes"),
        *_images(facts),
        *(_inspection(facts, facts.inspection) if facts.inspection else _accuracies(facts)),
        ("traffic", traffic),
        *(("problem", text) for text in facts.problems),
        *(("warning", text) for text in facts.warnings),
    ]
    return terminal.table([], rows)


def _images(facts: "Model") -> Iterator[tuple[str, str]]:
    images = facts.images
    kept = f"{images.count} kept, {images.bytes / 1e6:,.1f} MB" + (
        f" of {images.budget / 1e6:,.0f}" if images.budget else ""
    )
    lacking = f"; {images.lacking} samples have none" if images.lacking else ""
    new = "" if images.keep == "files" else f"; of new ones it keeps {images.keep}"
    yield "images", kept + lacking + new
    if facts.relearning:
        yield "relearning", f"{facts.relearning.done} of {facts.relearning.total} samples"


def _inspection(facts: "Model", inspection: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """No accuracy: where most parts are good, it stays high while defects escape."""
    rate, threshold = percent(facts.learning["false_reject_rate"]), facts.defect_threshold
    good, needed = inspection["good_samples"], inspection["needed_samples"]
    yield "good classes", some(inspection["good"], 10)
    yield "false-reject rate", f"set to {rate}, which needs {needed} good images"
    yield (
        "defect threshold",
        (
            f"none yet, so no verdicts ({good} good images)"
            if threshold is None
            else f"{threshold:.2f}, from {good} good images"
        ),
    )
    yield "defects caught", "measure it with `streamalign score` on parts that were not taught"


def _accuracies(facts: "Model") -> Iterator[tuple[str, str]]:
    def resting_on(accuracy: float | None, basis: dict[str, Any] | None) -> str:
        if accuracy is None or not basis or not (labels := basis.get("labels")):
            return percent(accuracy)
        classes = f"{len(labels)} of {facts.class_count} classes" if len(labels) < facts.class_count else "all classes"
        later = f", {basis['samples_since']} samples learned since" if basis.get("samples_since") else ""
        age = f", {ago(basis['time'])}" if basis["time"] else ""
        return f"{percent(accuracy)} on {basis['samples']} images of {classes} ({some(labels)}){age}{later}"

    yield "recent accuracy", resting_on(facts.recent_accuracy, facts.recent)
    yield "held-out accuracy", resting_on(facts.audit["mix"] if facts.audit else None, facts.audit)
    target = f"a target precision of {facts.learning['target_precision']:.0%}"
    yield (
        "coverage",
        f"{percent(facts.coverage)} get a sure label, at {target}" + ("" if facts.coverage else "; teach more photos"),
    )
    yield "mix", ", ".join(f"{name} {weight:.2f}" for name, weight in facts.mix.items() if weight)


@commands.command()
def review(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    limit: Annotated[int, typer.Option(min=1, help="Groups.")] = 20,
    tasks: Annotated[Path | None, typer.Option(help="Write them to this file, as Label Studio tasks.")] = None,
    offset: Annotated[int, typer.Option(min=0, help="Pass over so many.")] = 0,
    images: Annotated[int | None, typer.Option(min=1, help="So many single images, doubtful and varied.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="ID", help="First move this image to the end.")] = None,
    discard: Annotated[list[str] | None, typer.Option(metavar="ID", help="First take this image out.")] = None,
    json: Json = False,
) -> None:
    """List held images most worth a label, similar ones grouped."""
    with connect(url, key, model=model) as client:
        if skip:
            client.skip(skip)
        if discard:
            client.discard(discard)
        groups = client.review(limit, offset=offset, images=images)
        if tasks:
            from streamalign_cli.studio.tasks import write

            count = write(tasks, client, (image for group in groups for image in group.images))
            return terminal.say(f"Wrote {count} tasks to {tasks}")
    if json:
        return terminal.say_json([group.model_dump() for group in groups])
    rows = (
        [
            len(each.images),
            each.suggestion or "(a new class)",
            some([image.name for image in each.images if image.name]),
            " ".join(image.id for image in each.images),
        ]
        for each in groups
    )
    return terminal.table(["images", "looks like", "files", "ids"], rows)


@commands.command()
def updates(
    url: Url = LOCAL,
    key: Key = None,
    model: ModelName = None,
    status: Annotated[str | None, typer.Option(help="queued, applied or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    before: Annotated[int | None, typer.Option(min=1, help="Only versions below this one.")] = None,
    json: Json = False,
) -> None:
    """List the latest updates: what each did, and whether it was undone."""
    with connect(url, key, model=model) as client:
        found = client.updates(status, limit, before=before)
    if json:
        return terminal.say_json([update.model_dump() for update in found])
    return terminal.table(
        ["version", "kind", "status", "samples", "accuracy before", "disputed", "when", "what"],
        (
            [
                each.version,
                each.kind,
                each.status,
                each.samples,
                percent(each.accuracy_before),
                len(each.disputed),
                ago(each.time),
                "; ".join(filter(None, _story(each))),
            ]
            for each in found
        ),
    )


def _story(update: "Update") -> Iterator[str | None]:
    if update.undone:
        yield f"{'retracted' if update.undone == 'retracted' else 'undone by a restore'} in version {update.undone_by}"
    yield update.error
    match update.details:
        case {"labels": dict(counts), "names": names}:
            yield some([f"{counts[label]} {label}" for label in sorted(counts, key=counts.__getitem__, reverse=True)])
            yield some(names, 2, update.samples)
        case {"sample_ids": ids, "count": count, "labels": labels}:
            yield some([f"{id_} to {label}" for id_, label in zip(ids, labels, strict=True)], 2, count)
        case {"sample_ids": ids, "count": count}:
            yield some(ids, 2, count)
        case {"label": label, "to": to}:
            yield f"{label} to {to}"
        case {"label": name} | {"name": name}:
            yield name
        case dict(details):
            yield ", ".join(f"{name} {value}" for name, value in details.items())
    counts = {"known already": len(update.skipped), "corrected": len(update.corrected), "removed": update.removed}
    yield from (f"{count} {word}" for word, count in counts.items() if count)
