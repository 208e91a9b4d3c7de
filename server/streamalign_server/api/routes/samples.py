"""The learned samples: list them, see them, and correct them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from streamalign.errors import InputError
from streamalign.labels import check_labels, check_sample_ids, normalize
from streamalign_server.api import uploads
from streamalign_server.api.access import CHANGE, Admin, Change, Settings, Teacher, api_of
from streamalign_server.messages import THUMBNAIL_SIDE
from streamalign_server.schemas.samples import EraseBody, Known, LabelsBody, MarkBody, Samples
from streamalign_server.schemas.updates import Update

router = APIRouter(tags=["samples"])
Size = Annotated[Literal["small", "full"], Query(description="`full` is the whole picture at its own resolution")]
PICTURE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/jpeg": {}, "image/png": {}}}},
}
_MOST_ASKED = 10_000


@router.get("/samples", response_model_exclude_unset=True)
async def samples(
    model: Teacher,
    settings: Settings,
    label: str | None = None,
    version: Annotated[int | None, Query(gt=-(2**53), lt=2**53)] = None,
    suspect: Annotated[bool, Query(description="Likely wrong labels, the worst first")] = False,
    duplicates: Annotated[bool, Query(description="Near-copies, group by group")] = False,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Samples:
    """Those of the retract window, the newest first."""
    wanted = normalize(label, settings.max_label_length) if label else None
    return await model.samples(wanted, version, suspect, duplicates, offset, limit)


@router.get("/samples/image", **PICTURE)
async def image(model: Teacher, request: Request, id: str, size: Size = "small") -> Response:
    kept = await model.picture(*check_sample_ids([id], 1))
    return await api_of(request).decoder.show(kept, None if size == "full" else THUMBNAIL_SIDE, "JPEG")


@router.post("/samples/known")
async def known(model: Teacher, settings: Settings, body: LabelsBody) -> Known:
    """Whether the model would skip each id under that label. A replica knows only the retract window."""
    if len(body.sample_ids) > _MOST_ASKED:
        raise InputError(f"the request has more than {_MOST_ASKED:,} ids; split it", "too_many_ids")
    ids = check_sample_ids(body.sample_ids, len(body.sample_ids), distinct=False)
    return await model.known(ids, check_labels(body.labels, len(ids), settings.max_label_length))


@router.post("/samples/relabel", **CHANGE)
async def relabel(_: Teacher, change: Change, settings: Settings, body: LabelsBody) -> Update:
    """The samples count as if they had come with these labels."""
    uploads.check_count(len(body.sample_ids), settings, "sample_ids")
    ids = check_sample_ids(body.sample_ids, len(body.sample_ids))
    labels = check_labels(body.labels, len(ids), settings.max_label_length)
    return await change("relabel", ids, labels, settings.max_classes)


@router.post("/samples/mark", **CHANGE)
async def mark(_: Teacher, change: Change, settings: Settings, body: MarkBody) -> Update:
    """Show where these samples' defects lie. The marks replace any that they had."""
    uploads.check_count(len(body.sample_ids), settings, "sample_ids")
    ids = check_sample_ids(body.sample_ids, len(body.sample_ids))
    return await change("mark", ids, await uploads.checked_marks(body.marks, len(ids)))


@router.post("/samples/erase", **CHANGE)
async def erase(_: Admin, change: Change, settings: Settings, body: EraseBody) -> Update:
    """Their pictures and names go from every place, snapshots included."""
    uploads.check_count(len(body.sample_ids), settings, "sample_ids")
    return await change("erase", check_sample_ids(body.sample_ids, len(body.sample_ids), distinct=False))
