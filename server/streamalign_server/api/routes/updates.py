"""What became of each update."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from streamalign_server.api.access import CHANGE, Admin, Change, Teacher
from streamalign_server.schemas.updates import FailedBatch, PastUpdate, Status, Update, Updates

router = APIRouter(tags=["updates"])
Version = Annotated[int, Path(ge=1, lt=2**53)]


@router.get("/updates", response_model_exclude_unset=True)
async def updates(
    model: Teacher,
    status: Status | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[int, Query(ge=1, le=2**53, description="Only earlier versions")] = 2**53,
) -> Updates:
    """The latest first."""
    return await model.updates(status, limit, before)


@router.get("/updates/{version}", response_model_exclude_unset=True)
async def update(model: Teacher, version: Version) -> PastUpdate:
    return await model.update(version)


@router.get("/updates/{version}/batch")
async def failed_batch(model: Admin, version: Version) -> FailedBatch:
    """The files of a failed batch, as they were sent."""
    return await model.failed_batch(version)


@router.post("/updates/{version}/retry", **CHANGE)
async def retry(model: Teacher, change: Change, version: Version) -> Update:
    """Send a failed batch again, as a new version. Asking twice gives that same version."""
    return change.answer(await model.retry(version, change.options))
