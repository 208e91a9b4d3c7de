"""Teaching: batches, late labels, and what became of each update."""

import base64
import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import redis
import torch
from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from torch import Tensor

from streamalign.images import to_png
from streamalign.labels import check_labels, check_sample_ids, normalize
from streamalign.memory.classes import Classes
from streamalign_server.hosted import Hosted
from streamalign_server.http import submission, uploads
from streamalign_server.http.access import Admin, Teacher, service_of
from streamalign_server.http.problems import ProblemError
from streamalign_server.http.submission import Submit
from streamalign_server.schemas import FailedBatch, FeedbackBody, ItemError, Status, Update, Updates
from streamalign_server.settings import ServerSettings
from streamalign_server.store.entries import Learn
from streamalign_server.store.log import Ticket, queue_full

router = APIRouter(tags=["learn"])
Version = Annotated[int, Path(ge=1, lt=2**53)]


@router.post("/learn", openapi_extra=uploads.documented(labeled=True), **submission.ROUTE)
async def learn(model: Teacher, submit: Submit, request: Request) -> Update:
    """One request is one update. It is checked whole, and durable once acknowledged."""
    settings, service = model.settings, service_of(request)
    async with uploads.read(request, settings, labeled=True) as upload:
        count, sample_ids = len(upload.images), None
        labels = check_labels(upload.labels, count, settings.max_label_length)
        if upload.sample_ids is not None:
            sample_ids = check_sample_ids(upload.sample_ids, count)
        ticket = submit.ticket("learn", labels, sample_ids, await upload.inspect(settings, service.learn_decoders))
        if repeat := await submit.repeat(ticket):
            return repeat
        warnings = _check_classes(model, labels)
        size = model.engine.backbone.image_size
        queued = (await run_in_threadpool(model.log.position)).queued_bytes
        if queued and queued + 3 * size**2 * count > settings.max_queued_bytes:  # the append would refuse it
            raise queue_full(settings.max_queued_bytes)
        pixels = await upload.pixels(size, settings, service.learn_decoders)
    update = await submit(_entry(pixels, labels, sample_ids, settings), ticket, warnings)
    service.metrics.batch_size.labels("learn").observe(count)
    return update


@router.post("/feedback", **submission.ROUTE)
async def feedback(model: Teacher, submit: Submit, body: FeedbackBody) -> Update:
    """Learn images that `/predict?keep=true` holds. Each one's id becomes its sample id."""
    settings = model.settings
    uploads.check_count(len(body.ids), settings, "ids")
    ids = check_sample_ids(body.ids, len(body.ids))
    labels = check_labels(body.labels, len(ids), settings.max_label_length)
    ticket = submit.ticket("feedback", ids, labels)
    if repeat := await submit.repeat(ticket):
        return repeat
    warnings, held = _check_classes(model, labels), await run_in_threadpool(model.held.pixels, ids)
    if gone := [index for index, pixels in enumerate(held) if pixels is None]:
        advice = "has expired or never existed; send the image to /learn"
        errors = [ItemError(index=at, code="expired_id", detail=f"the id {ids[at]!r} {advice}") for at in gone]
        raise ProblemError.of_items(errors)
    entry = _entry(torch.stack([pixels for pixels in held if pixels is not None]), labels, ids, settings)
    update = await submit(entry, ticket, warnings)
    with contextlib.suppress(redis.RedisError):  # the batch is acknowledged either way
        await run_in_threadpool(model.held.mark_labeled, ids)
    return update


@router.get("/updates", response_model_exclude_unset=True)
def updates(model: Teacher, status: Status | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Updates:
    """The latest first."""
    return Updates(updates=[Update.model_validate(record) for record in model.log.reports(status, limit)])


@router.get("/updates/{version}", response_model_exclude_unset=True)
async def update(model: Teacher, version: Version) -> Update:
    found = Update.model_validate(await run_in_threadpool(submission.report, model, version))
    if found.status != "queued":
        await model.current.wait_for(version, 1)  # so that a prediction after `applied` has the update
    return found


@router.get("/updates/{version}/batch")
def failed_batch(model: Admin, version: Version) -> FailedBatch:
    """The images of a failed batch, as the model saw them."""
    entry = _failed(model, version)
    assert isinstance(entry.pixels, Tensor)
    images = [base64.b64encode(to_png(pixels)).decode() for pixels in entry.pixels.numpy()]
    return FailedBatch(images=images, labels=list(entry.labels), sample_ids=list(entry.sample_ids or ()) or None)


@router.post("/updates/{version}/retry", **submission.ROUTE)
async def retry(model: Teacher, submit: Submit, version: Version) -> Update:
    """Send a failed batch again, as a new version. Asking twice gives that same version."""
    ticket = Ticket.of(f"\0retry {version}")
    if repeat := await submit.repeat(ticket):
        return repeat
    entry = await run_in_threadpool(_failed, model, version)
    return await submit(replace(entry, max_classes=model.settings.max_classes), ticket)


def _failed(model: Hosted, version: int) -> Learn:
    if entry := model.log.failed_batch(version):
        return entry
    kept = model.settings.failed_kept
    raise ProblemError(404, "no_failed_batch", f"version {version} is not among the last {kept} failed batches")


def _entry(pixels: Tensor, labels: Sequence[str], sample_ids: Sequence[str] | None, settings: ServerSettings) -> Learn:
    kept = settings.periodic_snapshots_kept
    return Learn(pixels, labels, sample_ids, settings.max_classes, None, time.time(), settings.snapshot_every, kept)


def _check_classes(model: Hosted, labels: Sequence[str]) -> list[str]:
    """Refuse labels outside a closed set or past the limit. Returns warnings about the others."""
    settings, serving = model.settings, model.current.serving
    classes = serving.published.solution.classes if serving else Classes()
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
    return classes.warnings(labels)
