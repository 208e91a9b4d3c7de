"""Images that were held after a prediction: which are worth a label, and their labels."""

import contextlib
from dataclasses import replace
from typing import Annotated

import redis
import torch
from fastapi import APIRouter, Path, Query, Response
from fastapi.concurrency import run_in_threadpool

from streamalign.encoder.encoded import Encoded
from streamalign.errors import InputError, ItemsError
from streamalign.images import to_png
from streamalign.labels import check_labels, check_sample_ids
from streamalign.memory import review as reviewing
from streamalign_server.front import uploads
from streamalign_server.front.problems import ProblemError
from streamalign_server.front.routes import CHANGE
from streamalign_server.hosted import Hosted
from streamalign_server.http.access import Teacher
from streamalign_server.http.routes.status import serving
from streamalign_server.http.submission import Submit
from streamalign_server.http.teaching import check_classes, entry
from streamalign_server.schemas import FeedbackBody, HeldImage, Review, ReviewGroup, Update
from streamalign_server.store.held import Held

router = APIRouter(tags=["review"])
_MOST_REVIEWED = 5000


@router.post("/feedback", **CHANGE)
async def feedback(model: Teacher, submit: Submit, body: FeedbackBody) -> Update:
    """Learn images that `/predict?keep=true` holds. Each one's id becomes its sample id."""
    settings = model.settings
    uploads.check_count(len(body.ids), settings, "ids")
    ids = check_sample_ids(body.ids, len(body.ids))
    labels = check_labels(body.labels, len(ids), settings.max_label_length)
    ticket = submit.ticket("feedback", ids, labels)
    if repeat := await submit.repeat(ticket):
        return repeat
    warnings, about = check_classes(model, labels), await run_in_threadpool(model.held.about, ids)
    pixels = await run_in_threadpool(model.held.pixels, ids)
    gone = "has expired or never existed; send the image to /learn"
    errors = {
        at: InputError(f"the id {ids[at]!r} {gone}", "expired_id") for at, each in enumerate(pixels) if each is None
    }
    if body.only_new and not errors:
        taken = [at for at, has_label in enumerate(await run_in_threadpool(_labeled, model, about)) if has_label]
        errors = {
            at: InputError(f"the image {ids[at]!r} was given a label meanwhile", "already_labeled") for at in taken
        }
    if errors:
        raise ItemsError(errors)
    batch = torch.stack([each for each in pixels if each is not None])
    update = await submit(entry(batch, labels, ids, [each.name for each in about], settings), ticket, warnings)
    with contextlib.suppress(redis.RedisError):  # the batch is acknowledged either way
        await run_in_threadpool(model.held.mark_labeled, ids, update.version)
    return update


@router.get("/review")
def review(model: Teacher, limit: Annotated[int, Query(ge=1, le=1000, description="Groups")] = 20) -> Review:
    """Held images most worth a label, similar ones grouped, as the current memory sees them."""
    current, latest = serving(model), model.held.latest(_MOST_REVIEWED)
    held = [each for each, has_label in zip(latest, _labeled(model, latest), strict=True) if not has_label]
    solution = current.published.solution
    if not held or not solution.labels:
        return Review(held=len(held), groups=[])
    features = torch.stack([each.features for each in held if each.features is not None])
    memory = model.engine.predictor(replace(solution.memory_alone(), inspection=None))  # only the features are held
    scores = memory.scores(Encoded(torch.empty(0), features))
    (confidence, columns), novelty = scores["probabilities"].cpu().max(1), scores["novelty"].cpu()
    rate = current.predictor.config.unknown_rate

    def image(row: int) -> HeldImage:
        strange = float(novelty[row])
        label, sure = solution.labels[columns[row]], float(confidence[row])
        return HeldImage(
            id=held[row].id,
            name=held[row].name or None,
            label=label,
            confidence=sure,
            novelty=strange,
            unknown=strange > 1 - rate,
        )

    groups = reviewing.review(solution.memory.plda, features, confidence, novelty, columns, rate)[:limit]
    most = model.settings.max_images  # so that one /feedback can name a whole group
    shown = [
        ReviewGroup(
            suggestion=None if each.suggestion is None else solution.labels[each.suggestion],
            images=[*map(image, each.rows[:most])],
        )
        for each in groups
    ]
    return Review(held=len(held), groups=shown)


@router.get("/review/{id}/image", response_class=Response, responses={200: {"content": {"image/png": {}}}})
def held_image(model: Teacher, id: Annotated[str, Path(pattern="^[0-9a-f]{32}$")]) -> Response:
    if (pixels := model.held.pixels([id])[0]) is None:
        raise ProblemError(404, "expired_id", f"the id {id!r} has expired or never existed")
    return Response(to_png(pixels.numpy()), media_type="image/png")


def _labeled(model: Hosted, images: list[Held]) -> list[bool]:
    """A label whose update failed or was taken back does not count."""
    published, failed = serving(model).published, {each["version"] for each in model.log.reports("failed", 1000, 2**53)}
    return [
        each.features is None
        or bool(each.labeled and each.labeled not in failed and not published.undoing(each.labeled))
        for each in images
    ]
