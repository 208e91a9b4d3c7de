"""Images in, answers out."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from streamalign_server.api import uploads
from streamalign_server.api.access import api_of
from streamalign_server.api.budgets import Budget
from streamalign_server.messages import Images, Json, PredictOptions
from streamalign_server.schemas import Predictions

router = APIRouter(tags=["predict"])


@router.post("/predict", openapi_extra=uploads.documented(labeled=False), response_model=Predictions)
async def predict(
    request: Request,
    top_k: Annotated[int, Query(ge=1, le=1000)] = 5,
    min_version: Annotated[int, Query(ge=0, description="Wait until this version is served")] = 0,
    keep: Annotated[bool, Query(description="Hold the images for /feedback and /review")] = False,
    explain: Annotated[bool, Query(description="Add the nearest learned samples, and a heat map")] = False,
    record: Annotated[bool, Query(description="Count these images as traffic, for drift")] = True,
) -> Response:
    upload = await uploads.read(request, api_of(request).settings, labeled=False)
    answer = await predicted(request, upload, PredictOptions(top_k, keep, explain, record), min_version)
    return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")


async def predicted(request: Request, upload: uploads.Upload, options: PredictOptions, min_version: int = 0) -> Json:
    api, name = api_of(request), request.state.model_name
    while True:
        if min_version or not (framing := api.framings.get(name)):
            framing = api.framings[name] = await api.model(name).framing(min_version)
        with api.budgets.room(Budget.PREDICTIONS, len(upload.images), api.settings, "max_queued_predictions"):
            pixels, warnings = await api.decoder.decode(upload.images, framing, request)
            files, names = (upload.files, upload.names) if options.keep else ([], ())
            if answer := await api.model(name).predict(Images(files, names, framing, pixels), options):
                return answer | {"warnings": [*answer.get("warnings", ()), *warnings]} if warnings else answer
        api.framings.pop(name, None)
