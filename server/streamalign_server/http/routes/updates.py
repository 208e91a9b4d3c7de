"""What became of each update."""

import base64
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Path, Query
from fastapi.concurrency import run_in_threadpool
from torch import Tensor

from streamalign.images import to_png
from streamalign_server.front.problems import ProblemError
from streamalign_server.front.routes import CHANGE
from streamalign_server.hosted import Hosted
from streamalign_server.http import submission
from streamalign_server.http.access import Admin, Teacher
from streamalign_server.http.submission import Submit
from streamalign_server.schemas import FailedBatch, PastUpdate, Status, Update, Updates
from streamalign_server.store.entries import DropSnapshot, Learn, TakeSnapshot
from streamalign_server.store.log import Record, Ticket

router = APIRouter(tags=["updates"])
Version = Annotated[int, Path(ge=1, lt=2**53)]
_LEFT_BY_A_RESTORE = (TakeSnapshot.kind, DropSnapshot.kind)


@router.get("/updates", response_model_exclude_unset=True)
def updates(
    model: Teacher,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[int, Query(ge=1, le=2**53, description="Only earlier versions")] = 2**53,
) -> Updates:
    """The latest first."""
    return Updates(updates=_with_history(model, model.log.reports(status, limit, before)))


@router.get("/updates/{version}", response_model_exclude_unset=True)
async def update(model: Teacher, version: Version) -> PastUpdate:
    record = await run_in_threadpool(submission.report, model, version)
    if record["status"] != "queued":
        await model.current.wait_for(version, 1)  # so that a prediction after `applied` has the update
    return _with_history(model, [record])[0]


@router.get("/updates/{version}/batch")
def failed_batch(model: Admin, version: Version) -> FailedBatch:
    """The images of a failed batch, as the model saw them."""
    entry = _failed(model, version)
    assert isinstance(entry.pixels, Tensor)
    images = [base64.b64encode(to_png(pixels)).decode() for pixels in entry.pixels.numpy()]
    return FailedBatch(images=images, labels=list(entry.labels), sample_ids=list(entry.sample_ids or ()) or None)


@router.post("/updates/{version}/retry", **CHANGE)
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


def _with_history(model: Hosted, records: list[Record]) -> list[PastUpdate]:
    published = serving.published if (serving := model.current.serving) else None

    def past(record: Record) -> PastUpdate:
        version, applied = record["version"], record["status"] == "applied" and record["kind"] not in _LEFT_BY_A_RESTORE
        span = published.undoing(version) if published and applied else None
        history = {
            "undone": span and span.how,
            "undone_by": span and span.by,
            "retractable": bool(published and version in published.retractable),
        }
        return PastUpdate.model_validate({"details": {}, "time": record.get("accepted")} | record | history)

    return [*map(past, records)]
