"""The Open Inference Protocol over HTTP, which Triton's and KServe's clients speak."""

import math
from importlib.metadata import version as version_of
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from streamalign_server.api import tensors, uploads
from streamalign_server.api.access import Reader, api_of, model_of
from streamalign_server.api.keys import Scope, require
from streamalign_server.api.routes.predict import predicted
from streamalign_server.messages import Json, PredictOptions
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.models import ModelInfo

router = APIRouter(prefix="/v2", include_in_schema=False)  # the protocol has its own OpenAPI document
_INLINE_BYTES = 1 << 20
_OUTPUTS = {
    "label": "BYTES",
    "confidence": "FP32",
    "novelty": "FP32",
    "unknown": "BOOL",
    "sure_label": "BYTES",
    "id": "BYTES",
}
_OF_INSPECTION = {"verdict": "BYTES", "defect_score": "FP32"}
_NULL = {"BYTES": "", "FP32": math.nan}


async def _model(request: Request, name: str) -> ModelInfo:
    """A model has a new version with each update, so a version in the path means that one or a later one."""
    require(request, Scope.PREDICT)
    request.state.model_name = name
    about, asked = await model_of(request).about(), request.path_params.get("version", "0")
    if not (asked.isdecimal() and len(asked) < 20 and int(asked) <= about.version):
        raise ProblemError(404, "no_such_version", f"{name!r} is at version {about.version}; leave the version out")
    return about


Model = Annotated[ModelInfo, Depends(_model)]


def _outputs(model: ModelInfo) -> dict[str, str]:
    return _OUTPUTS | _OF_INSPECTION if model.inspection else _OUTPUTS


@router.get("")
async def server_metadata(_: Reader) -> Json:
    return {"name": "streamalign", "version": version_of("streamalign"), "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def live(request: Request) -> Json:
    await api_of(request).model(None).check_alive()
    return {"live": True}


@router.get("/health/ready")
async def ready(request: Request) -> Json:
    await api_of(request).model(None).check_ready()
    return {"ready": True}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}")
async def model_metadata(model: Model) -> Json:
    return {
        "name": model.name,
        "versions": [str(model.version)],
        "platform": "streamalign",
        "inputs": [{"name": "images", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": name, "datatype": kind, "shape": [-1]} for name, kind in _outputs(model).items()],
    }


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready")
async def model_ready(model: Model) -> Json:
    if not model.class_count:
        raise ProblemError(409, "no_classes", "the model has no classes yet; send labeled images to /learn first")
    return {"name": model.name, "ready": True}


@router.post("/models/{name}/infer")
@router.post("/models/{name}/versions/{version}/infer")
async def infer(
    model: Model,
    request: Request,
    length: Annotated[int | None, Header(alias=tensors.HEADER_LENGTH, ge=0)] = None,
    content_encoding: Annotated[str, Header()] = "identity",
) -> Response:
    if content_encoding != "identity":
        raise ProblemError(415, "unsupported_media_type", "the body is compressed; send it as it is")
    settings, known = api_of(request).settings, _outputs(model)
    request.state.body.limit = settings.max_body_bytes
    body = await uploads.whole_body(request)
    inference, images = (
        tensors.read(body, length, settings)
        if len(body) < _INLINE_BYTES
        else await run_in_threadpool(tensors.read, body, length, settings)
    )
    del body  # the images are copies
    wanted = {each.name: each.parameters.binary_data for each in inference.outputs} or dict.fromkeys(known)
    if unknown := wanted.keys() - known.keys():
        raise ProblemError(422, "unknown_output", f"there is no output {min(unknown)[:64]!r}; use {', '.join(known)}")
    asked = inference.parameters
    answer = await predicted(request, uploads.Upload(images), PredictOptions(keep=asked.keep, record=asked.record))

    def column(name: str) -> list[Any]:
        return [_NULL[known[name]] if (value := each.get(name)) is None else value for each in answer["predictions"]]

    header: Json = {"model_name": model.name, "model_version": str(answer["version"])}
    header |= {} if inference.id is None else {"id": inference.id}
    header |= {"parameters": {"warnings": ". ".join(answer["warnings"])}} if answer.get("warnings") else {}
    return tensors.response(
        header,
        [
            (name, known[name], column(name), asked.binary_data_output if is_binary is None else is_binary)
            for name, is_binary in wanted.items()
        ],
    )
