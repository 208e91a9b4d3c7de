"""Predictions, and the review of images that were held."""

from typing import Annotated

import redis
import torch
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from streamalign.encoder.encoded import Encoded
from streamalign.errors import NoClassesError
from streamalign.images import to_png
from streamalign.memory import review as reviewing
from streamalign_server.http import uploads
from streamalign_server.http.access import Reader, Teacher, service_of
from streamalign_server.http.problems import ProblemError
from streamalign_server.http.routes.status import serving
from streamalign_server.schemas import Candidate, HeldImage, Prediction, Predictions, Review, ReviewGroup

router = APIRouter(tags=["predict"])
_MOST_REVIEWED = 5000


@router.post("/predict", openapi_extra=uploads.documented(labeled=False), response_model_exclude_unset=True)
async def predict(
    model: Reader,
    request: Request,
    top_k: Annotated[int, Query(ge=1, le=1000)] = 5,
    min_version: Annotated[int, Query(ge=0, description="Wait until this version is served")] = 0,
    keep: Annotated[bool, Query(description="Hold the images for /feedback and /review")] = False,
) -> Predictions:
    settings, service = model.settings, service_of(request)
    async with uploads.read(request, settings, labeled=False) as upload:
        if not await model.current.wait_for(min_version, settings.wait_seconds):
            detail = f"version {min_version} was not reached in {settings.wait_seconds:g} s; check GET /model"
            raise ProblemError(409 if min_version else 503, "version_not_reached", detail)
        current = serving(model)
        if not current.published.solution.labels:
            raise NoClassesError("the model has no classes yet; send labeled images to /learn first")
        with service.batcher.admit(len(upload.images)):
            if len(upload.images) > 1:  # one image's header is checked as it is decoded
                await upload.inspect(settings, service.predict_decoders)
            pixels = await upload.pixels(model.engine.backbone.image_size, settings, service.predict_decoders)
            answers, features = await service.batcher.predict(pixels, current.predictor, top_k)
    model.traffic.note(answers, features)
    predictions = [
        Prediction(
            **{name: value for name, value in vars(each).items() if value is not None}
            | {"top": [Candidate(**vars(rival)) for rival in each.top[:top_k]]}
        )
        for each in answers
    ]
    result = Predictions(version=current.version, predictions=predictions)
    if keep:
        try:
            ids: list[str | None] = [*await run_in_threadpool(model.held.hold, pixels, features)]
        except redis.RedisError as error:
            ids, result.warnings = [None] * len(predictions), [f"the images could not be held: {error}"]
        for prediction, id_ in zip(predictions, ids, strict=True):
            prediction.id = id_
    return result


@router.get("/review")
def review(model: Teacher, limit: Annotated[int, Query(ge=1, le=1000, description="Groups")] = 20) -> Review:
    """Held images most worth a label, similar ones grouped, as the current memory sees them."""
    current, held = serving(model), model.held.unlabeled(_MOST_REVIEWED)
    solution = current.published.solution
    if not held or not solution.labels:
        return Review(held=len(held), groups=[])
    ids, features = list(held), torch.stack([*held.values()])
    scores = current.predictor.memory_alone.scores(Encoded(torch.empty(0), features))
    (confidence, columns), novelty = scores["probabilities"].cpu().max(1), scores["novelty"].cpu()
    limit_of_known = 1 - model.engine.config.unknown_rate

    def image(row: int) -> HeldImage:
        strange = float(novelty[row])
        label, sure = solution.labels[columns[row]], float(confidence[row])
        return HeldImage(id=ids[row], label=label, confidence=sure, novelty=strange, unknown=strange > limit_of_known)

    groups = reviewing.review(solution.memory.plda, features, confidence, novelty, columns, 1 - limit_of_known)[:limit]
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
