"""Teaching."""

import time
from collections.abc import Sequence

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from torch import Tensor

from streamalign.labels import check_labels, check_sample_ids, normalize
from streamalign.memory.classes import Classes
from streamalign_server.hosted import Hosted
from streamalign_server.http import submission, uploads
from streamalign_server.http.access import Teacher, service_of
from streamalign_server.http.problems import ProblemError
from streamalign_server.http.submission import Submit
from streamalign_server.schemas import ItemError, Update
from streamalign_server.settings import ServerSettings
from streamalign_server.store.entries import Learn
from streamalign_server.store.log import queue_full

router = APIRouter(tags=["learn"])


@router.post("/learn", openapi_extra=uploads.documented(labeled=True), **submission.ROUTE)
async def learn(model: Teacher, submit: Submit, request: Request) -> Update:
    """One request is one update. It is checked whole, and durable once acknowledged."""
    settings, service = model.settings, service_of(request)
    decoding = model.decoding
    async with uploads.read(request, settings, labeled=True) as upload:
        count, sample_ids = len(upload.images), None
        labels = check_labels(upload.labels, count, settings.max_label_length)
        if upload.sample_ids is not None:
            sample_ids = check_sample_ids(upload.sample_ids, count)
        ticket = submit.ticket("learn", labels, sample_ids, await upload.inspect(decoding, service.learn_decoders))
        if repeat := await submit.repeat(ticket):
            return repeat
        warnings = check_classes(model, labels)
        size = model.engine.backbone.image_size
        queued = (await run_in_threadpool(model.log.position)).queued_bytes
        if queued and queued + 3 * size**2 * count > settings.max_queued_bytes:  # the append would refuse it
            raise queue_full(settings.max_queued_bytes)
        pixels, doubts = await upload.pixels(decoding, service.learn_decoders)
    update = await submit(entry(pixels, labels, sample_ids, upload.names, settings), ticket, warnings)
    update.warnings += doubts
    service.metrics.batch_size.labels("learn").observe(count)
    return update


def entry(
    pixels: Tensor, labels: Sequence[str], ids: Sequence[str] | None, names: Sequence[str], settings: ServerSettings
) -> Learn:
    snapshots = settings.snapshot_every, settings.periodic_snapshots_kept
    return Learn(pixels, labels, ids, settings.max_classes, names, time.time(), *snapshots)


def check_classes(model: Hosted, labels: Sequence[str]) -> list[str]:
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
