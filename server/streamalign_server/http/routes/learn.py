"""Teaching: batches, late labels, and what became of each update."""

import base64
import contextlib
from collections.abc import Sequence
from typing import Annotated

import redis
import torch
from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool

from streamalign.images import to_png
from streamalign.labels import normalize
from streamalign.memory.classes import Classes
from streamalign_server.http import changes, uploads
from streamalign_server.http.access import Admin, Teacher
from streamalign_server.http.changes import Change
from streamalign_server.http.problems import ProblemError
from streamalign_server.http.schemas import FailedBatch, FeedbackBody, ItemError, Status, Update, Updates
from streamalign_server.log.entries import Learn
from streamalign_server.log.log import Ticket, queue_full
from streamalign_server.service import Service

router = APIRouter(tags=["learn"])
Version = Annotated[int, Path(ge=1, lt=2**53)]


@router.post("/learn", openapi_extra=uploads.documented(labeled=True), **changes.ROUTE)
async def learn(service: Teacher, change: Change, request: Request) -> Update:
    """One request is one update. It is checked whole, and durable once acknowledged."""
    settings = service.settings
    async with uploads.read(request, settings, labeled=True) as upload:
        count, sample_ids = len(upload.images), None
        labels = uploads.texts(upload.labels, count, "label", settings)
        if upload.sample_ids is not None:
            sample_ids = _distinct(uploads.texts(upload.sample_ids, count, "sample id", settings))
        ticket = change.ticket("learn", labels, sample_ids, await upload.inspect(settings, service.learn_decoders))
        if repeat := await change.repeat(ticket):
            return repeat
        warnings = _check_classes(service, labels)
        size = service.model.engine.backbone.image_size
        queued = (await run_in_threadpool(service.log.position)).queued_bytes
        if queued and queued + 3 * size**2 * count > settings.max_queued_bytes:  # the append would refuse it
            raise queue_full(settings.max_queued_bytes)
        pixels = await upload.pixels(size, settings, service.learn_decoders)
    update = await change.submit(Learn(pixels, labels, sample_ids, settings.max_classes), ticket, warnings)
    service.metrics.batch_size.labels("learn").observe(count)
    return update


@router.post("/feedback", **changes.ROUTE)
async def feedback(service: Teacher, change: Change, body: FeedbackBody) -> Update:
    """Learn images that `/predict?keep=true` holds. Each one's id becomes its sample id."""
    settings = service.settings
    uploads.check_count(len(body.ids), settings, "ids")
    ids = _distinct(uploads.texts(body.ids, len(body.ids), "sample id", settings))
    labels = uploads.texts(body.labels, len(ids), "label", settings)
    ticket = change.ticket("feedback", ids, labels)
    if repeat := await change.repeat(ticket):
        return repeat
    warnings, held = _check_classes(service, labels), await run_in_threadpool(service.held.pixels, ids)
    if gone := [index for index, pixels in enumerate(held) if pixels is None]:
        advice = "has expired or never existed; send the image to /learn"
        errors = [ItemError(index=at, code="expired_id", detail=f"the id {ids[at]!r} {advice}") for at in gone]
        raise ProblemError.of_items(errors)
    entry = Learn(torch.stack([pixels for pixels in held if pixels is not None]), labels, ids, settings.max_classes)
    update = await change.submit(entry, ticket, warnings)
    with contextlib.suppress(redis.RedisError):  # the batch is acknowledged either way
        await run_in_threadpool(service.held.mark_labeled, ids)
    return update


@router.get("/updates", response_model_exclude_unset=True)
def updates(
    service: Teacher, status: Status | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Updates:
    """The latest first."""
    return Updates(updates=[Update.model_validate(record) for record in service.log.reports(status, limit)])


@router.get("/updates/{version}", response_model_exclude_unset=True)
async def update(service: Teacher, version: Version) -> Update:
    found = Update.model_validate(await run_in_threadpool(changes.report, service, version))
    if found.status != "queued":
        await service.board.wait_for(version, 1)  # so that a prediction after `applied` has the update
    return found


@router.get("/updates/{version}/batch")
def failed_batch(service: Admin, version: Version) -> FailedBatch:
    """The images of a failed batch, as the model saw them."""
    entry = _failed(service, version)
    images = [base64.b64encode(to_png(pixels)).decode() for pixels in entry.pixels.numpy()]
    return FailedBatch(images=images, labels=list(entry.labels), sample_ids=list(entry.sample_ids or ()) or None)


@router.post("/updates/{version}/retry", **changes.ROUTE)
async def retry(service: Teacher, change: Change, version: Version) -> Update:
    """Send a failed batch again, as a new version. Asking twice gives that same version."""
    ticket = Ticket.of(f"\0retry {version}")
    if repeat := await change.repeat(ticket):
        return repeat
    entry = await run_in_threadpool(_failed, service, version)
    return await change.submit(
        Learn(entry.pixels, entry.labels, entry.sample_ids, service.settings.max_classes), ticket
    )


def _failed(service: Service, version: int) -> Learn:
    if entry := service.log.failed_batch(version):
        return entry
    kept = service.settings.failed_kept
    raise ProblemError(404, "no_failed_batch", f"version {version} is not among the last {kept} failed batches")


def _distinct(sample_ids: tuple[str, ...]) -> tuple[str, ...]:
    first: dict[str, int] = {}
    errors = [
        ItemError(index=at, code="duplicate_sample_id", detail=f"item {at} repeats the id {each!r}; give each its own")
        for at, each in enumerate(sample_ids)
        if first.setdefault(each, at) != at
    ]
    if errors:
        raise ProblemError.of_items(errors)
    return sample_ids


def _check_classes(service: Service, labels: Sequence[str]) -> list[str]:
    """Refuse labels outside a closed set or past the limit. Returns warnings about the others."""
    settings, serving = service.settings, service.board.serving
    classes = serving.published.snapshot.classes if serving else Classes()
    new = [at for at, label in enumerate(labels) if label not in classes.ids]
    if new and settings.labels:
        allowed = {normalize(label, settings.max_label_length) for label in settings.labels}
        advice = "is not in the closed label set; correct it, or add it to the server's `labels`"
        errors = [
            ItemError(index=at, code="unknown_label", detail=f"item {at}: the label {labels[at]!r} {advice}")
            for at in new
            if labels[at] not in allowed
        ]
        if errors:
            raise ProblemError.of_items(errors)
    if new and sum(map(bool, classes.including(labels).labels)) > settings.max_classes:
        detail = f"item {new[-1]}: the label {labels[new[-1]]!r} would pass max_classes ({settings.max_classes:,})"
        raise ProblemError.of_items([ItemError(index=new[-1], code="too_many_classes", detail=detail)])
    return classes.case_warnings(labels)
