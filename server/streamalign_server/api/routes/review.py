"""Images that were held after a prediction: which are worth a label, and their labels."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from streamalign.labels import check_labels, check_sample_ids
from streamalign_server.api import uploads
from streamalign_server.api.access import CHANGE, Change, Settings, Teacher, api_of
from streamalign_server.api.routes.learn import Again
from streamalign_server.api.routes.samples import PICTURE, Size
from streamalign_server.schemas.review import FeedbackBody, HeldBody, Review
from streamalign_server.schemas.updates import Update

router = APIRouter(tags=["review"])
_SMALL_SIDE = 336


@router.post("/feedback", **CHANGE)
async def feedback(
    model: Teacher, change: Change, settings: Settings, body: FeedbackBody, again: Again = False
) -> Update:
    """Learn images that `/predict?keep=true` holds. Each one's id becomes its sample id."""
    uploads.check_count(len(body.ids), settings, "ids")
    ids = check_sample_ids(body.ids, len(body.ids))
    labels = check_labels(body.labels, len(ids), settings.max_label_length)
    marks = await uploads.checked_marks(body.marks, len(ids))
    return change.answer(await model.feedback(ids, labels, marks, body.only_new, again, change.options))


@router.get("/review")
async def review(
    model: Teacher,
    limit: Annotated[int, Query(ge=1, le=1000, description="Groups")] = 20,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    images: Annotated[int | None, Query(ge=1, le=3000, description="So many single images, in place of groups")] = None,
) -> Review:
    """The held images most worth a label, both doubtful and varied, as the current model sees them."""
    return await model.review(offset, images or limit, images is not None)


@router.post("/review/skip", status_code=204)
async def skip(model: Teacher, settings: Settings, body: HeldBody) -> None:
    """These come after all others."""
    await model.set_aside(_ids(body, settings), "skipped")


@router.post("/review/discard", status_code=204)
async def discard(model: Teacher, settings: Settings, body: HeldBody) -> None:
    """Review never offers these again. They stay in the record, and nothing is learned from them."""
    await model.set_aside(_ids(body, settings), "discarded")


def _ids(body: HeldBody, settings: Settings) -> tuple[str, ...]:
    uploads.check_count(len(body.ids), settings, "ids")
    return check_sample_ids(body.ids, len(body.ids), distinct=False)


@router.get("/review/{id}/image", **PICTURE)
async def held_image(
    model: Teacher, request: Request, id: Annotated[str, Path(pattern="^[0-9a-f]{32}$")], size: Size = "small"
) -> Response:
    return await api_of(request).decoder.show(
        await model.held_picture(id), None if size == "full" else _SMALL_SIDE, "PNG"
    )
