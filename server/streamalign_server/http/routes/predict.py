"""Predictions."""

from typing import Annotated

import redis
from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from streamalign.errors import NoClassesError
from streamalign_server.http import uploads
from streamalign_server.http.access import Reader, service_of
from streamalign_server.http.problems import ProblemError
from streamalign_server.http.routes.status import serving
from streamalign_server.schemas import Prediction, Predictions

router = APIRouter(tags=["predict"])


@router.post("/predict", openapi_extra=uploads.documented(labeled=False), response_model_exclude_unset=True)
async def predict(
    model: Reader,
    request: Request,
    top_k: Annotated[int, Query(ge=1, le=1000)] = 5,
    min_version: Annotated[int, Query(ge=0, description="Wait until this version is served")] = 0,
    keep: Annotated[bool, Query(description="Hold the images for /feedback and /review")] = False,
    explain: Annotated[bool, Query(description="Add the nearest learned samples, and a heat map")] = False,
    record: Annotated[bool, Query(description="Count these images as traffic, for drift")] = True,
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
                await upload.inspect(model.decoding, service.predict_decoders)
            pixels, warnings = await upload.pixels(model.decoding, service.predict_decoders)
            answers, best = await service.batcher.predict(pixels, current.predictor, top_k)
    features = best["features"]
    if record:
        model.traffic.note(answers, features)
    if explain:
        answers = await run_in_threadpool(current.predictor.explained, answers, best)
    always = {"verdict", "defect_score"} if model.engine.config.good else set()
    predictions = [
        Prediction.model_validate(
            {name: value for name, value in vars(each).items() if value is not None or name in always}
            | {"top": each.top[:top_k]},
            from_attributes=True,
        )
        for each in answers
    ]
    result = Predictions(version=current.version, predictions=predictions)
    if warnings:
        result.warnings = warnings
    if keep:
        try:
            ids: list[str | None] = [*await run_in_threadpool(model.held.hold, pixels, features, upload.names)]
        except redis.RedisError as error:
            ids, result.warnings = [None] * len(predictions), [*warnings, f"the images could not be held: {error}"]
        for prediction, id_ in zip(predictions, ids, strict=True):
            prediction.id = id_
    return result
