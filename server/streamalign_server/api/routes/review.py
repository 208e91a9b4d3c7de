"""Images that were held after a prediction: which are worth a label, and their labels."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from streamalign.labels import check_labels, check_sample_ids
from streamalign_server.api import uploads
from streamalign_server.api.access import CHANGE, Change, Settings, Teacher, api_of
from streamalign_server.api.routes.learn import Again
from streamalign_server.api.routes.samples import PICTURE, Size
from streamalign_server.schemas import FeedbackBody, Review, Update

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
    return change.answer(await model.feedback(ids, labels, body.only_new, again, change.options))


@router.get("/review")
async def review(model: Teacher, limit: Annotated[int, Query(ge=1, le=1000, description="Groups")] = 20) -> Review:
    """Held images most worth a label, similar ones grouped, as the current memory sees them."""
    return await model.review(limit)


@router.get("/review/{id}/image", **PICTURE)
async def held_image(
    model: Teacher, request: Request, id: Annotated[str, Path(pattern="^[0-9a-f]{32}$")], size: Size = "small"
) -> Response:
    return await api_of(request).decoder.show(
        await model.held_picture(id), None if size == "full" else _SMALL_SIDE, "PNG"
    )
