"""Images in, answers out."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from streamalign.labels import tidy_name
from streamalign_server.api import uploads
from streamalign_server.api.access import api_of, model_of
from streamalign_server.api.budgets import Budget
from streamalign_server.messages import Images, Json, PredictOptions, Sent, ToKeep
from streamalign_server.schemas.predictions import Predictions

router = APIRouter(tags=["predict"])


@router.post("/predict", openapi_extra=uploads.documented(labeled=False), response_model=Predictions)
async def predict(
    request: Request,
    top_k: Annotated[int, Query(ge=1, le=1000)] = 5,
    min_version: Annotated[int, Query(ge=0, description="Wait until this version is served")] = 0,
    keep: Annotated[bool, Query(description="Keep these, whatever the model's `keep` setting says")] = False,
    explain: Annotated[bool, Query(description="Add the nearest learned samples, and a heat map")] = False,
    record: Annotated[bool, Query(description="Count these images as traffic, for drift and the record")] = True,
    examples: Annotated[int, Query(ge=0, le=100, description="Add so many of the nearest learned samples")] = 0,
    features: Annotated[bool, Query(description="Add each image's feature vector")] = False,
) -> Response:
    upload = await uploads.read(request, api_of(request).settings, labeled=False)
    answer = await predicted(
        request, upload, PredictOptions(top_k, keep, explain, record, examples, features), min_version
    )
    return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")


async def predicted(request: Request, upload: uploads.Upload, options: PredictOptions, min_version: int = 0) -> Json:
    api, name = api_of(request), request.state.model_name
    while True:
        if min_version or not (framing := api.framings.get(name)):
            framing = api.framings[name] = await api.model(name).framing(min_version)
        with api.budgets.room(Budget.PREDICTIONS, len(upload.images), api.settings, "max_queued_predictions"):
            pixels, warnings = await api.decoder.decode(upload.images, framing, request)
            if found := await api.model(name).predict(Images([], (), framing, pixels), options):
                answer, kept = found
                warnings += await _keep(request, upload, answer, kept) if kept else []
                return answer | {"warnings": [*answer.get("warnings", ()), *warnings]} if warnings else answer
        api.framings.pop(name, None)


async def _keep(request: Request, upload: uploads.Upload, answer: Json, kept: list[ToKeep]) -> list[str]:
    """Before the answer goes out, so that what a caller was told is on record. Returns the warnings."""
    images = [upload.images[each.row] for each in kept]
    sent = [Sent(each.read(), tidy_name(each.filename), each.crop) for each in images]
    ids = await model_of(request).keep(kept, sent, request.headers.get("idempotency-key"))
    for at, each in enumerate(kept):
        answer["predictions"][each.row]["id"] = None if isinstance(ids, str) else ids[at]
    return [ids] if isinstance(ids, str) else []
