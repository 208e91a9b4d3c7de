"""The two routes that take images. Their files are decoded here, and only pixels go on to the model."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic_core import to_json

from streamalign.labels import check_labels, check_sample_ids
from streamalign_server.decoding import Decoding
from streamalign_server.errors import OverloadedError
from streamalign_server.front import uploads
from streamalign_server.front.calls import Asking, Backend, Json, Lesson
from streamalign_server.front.decoder import Decoder
from streamalign_server.front.keys import Scope, require
from streamalign_server.front.tallies import Tallies, Tally
from streamalign_server.schemas import Predictions, Update
from streamalign_server.settings import ServerSettings

router = APIRouter()
Wait = Annotated[bool, Query(description="Answer once the change is applied")]
IdempotencyKey = Annotated[str | None, Header(max_length=512)]
CHANGE: dict[str, Any] = {
    "status_code": 202,
    "response_model_exclude_unset": True,
    "responses": {200: {"model": Update, "description": "Applied, with wait=true"}},
}


@dataclass(frozen=True)
class Front:
    settings: ServerSettings
    backend: Backend
    tallies: Tallies
    decoder: Decoder
    decodings: dict[str | None, Decoding] = field(default_factory=dict)  # as last heard, which saves a call


@router.post("/predict", tags=["predict"], openapi_extra=uploads.documented(labeled=False), response_model=Predictions)
async def predict(
    request: Request,
    top_k: Annotated[int, Query(ge=1, le=1000)] = 5,
    min_version: Annotated[int, Query(ge=0, description="Wait until this version is served")] = 0,
    keep: Annotated[bool, Query(description="Hold the images for /feedback and /review")] = False,
    explain: Annotated[bool, Query(description="Add the nearest learned samples, and a heat map")] = False,
    record: Annotated[bool, Query(description="Count these images as traffic, for drift")] = True,
) -> Response:
    front: Front = request.app.state.front
    name, upload = request.state.model_name, await uploads.read(request, front.settings, labeled=False)
    while True:
        if min_version or name not in front.decodings:
            front.decodings[name] = await front.backend.decoding(name, min_version)
        if answer := await _predict(front, request, upload, Asking(top_k, keep, explain, record)):
            return _response(200, answer)
        front.decodings.pop(name, None)


@router.post("/learn", tags=["learn"], openapi_extra=uploads.documented(labeled=True), response_model=Update, **CHANGE)
async def learn(request: Request, wait: Wait = False, idempotency_key: IdempotencyKey = None) -> Response:
    """One request is one update. It is checked whole, and durable once acknowledged."""
    require(request.state.granted, Scope.LEARN)
    front: Front = request.app.state.front
    name, settings, backend = request.state.model_name, front.settings, front.backend
    how, upload = await backend.decoding(name), await uploads.read(request, settings, labeled=True)
    labels = check_labels(upload.labels, len(upload.images), settings.max_label_length)
    ids = None if upload.sample_ids is None else check_sample_ids(upload.sample_ids, len(labels))
    await front.decoder.check(upload.images, how)
    lesson = Lesson(labels, ids, upload.names, await front.decoder.digests(upload.images), idempotency_key, wait)
    if repeat := await backend.check(name, lesson):
        return _response(*repeat)
    with _room(front, Tally.LESSONS, 3 * how.size**2 * len(labels), "max_queued_bytes"):
        pixels, warnings = await front.decoder.decode(upload.images, how, request)
    del upload  # the files need not wait with the request
    status, update = await backend.learn(name, how, lesson, pixels)
    return _response(status, _warned(update, warnings))


async def _predict(front: Front, request: Request, upload: uploads.Upload, asking: Asking) -> Json | None:
    name, images = request.state.model_name, upload.images
    how = front.decodings[name]
    with _room(front, Tally.PREDICTIONS, len(images), "max_queued_predictions"):
        if len(images) > 1:  # one image's header is checked as it is decoded
            await front.decoder.check(images, how)
        pixels, warnings = await front.decoder.decode(images, how, request)
        answer = await front.backend.predict(name, how, pixels, upload.names if asking.keep else (), asking)
    return answer and _warned(answer, warnings)


@contextlib.contextmanager
def _room(front: Front, tally: Tally, amount: int, setting: str) -> Iterator[None]:
    if not front.tallies.take(tally, amount, limit := getattr(front.settings, setting)):
        raise OverloadedError(f"the requests in progress fill {setting} ({limit:,}); try again soon")
    try:
        yield
    finally:
        front.tallies.add(tally, -amount)


def _warned(answer: Json, warnings: list[str]) -> Json:
    return answer | {"warnings": [*answer.get("warnings", ()), *warnings]} if warnings else answer


def _response(status: int, answer: Json) -> Response:
    return Response(to_json(answer, inf_nan_mode="null"), status, media_type="application/json")
