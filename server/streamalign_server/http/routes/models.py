"""The models of this server, and the settings that a live one can change."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.concurrency import run_in_threadpool

from streamalign.config import LIVE
from streamalign.errors import InputError
from streamalign.model.changes import Configure
from streamalign_server.front.routes import CHANGE, IdempotencyKey
from streamalign_server.hosted import Hosted
from streamalign_server.http.access import Admin, Reader, service_of
from streamalign_server.http.submission import Submit
from streamalign_server.schemas import ModelBody, ModelInfo, Models, SettingsBody, Update
from streamalign_server.store.log import Ticket

router = APIRouter(tags=["models"])
_START_SECONDS = 5


@router.get("/models")
async def models(default: Reader, request: Request) -> Models:
    """The default model first, and then by name."""
    found = [_describe(model, default) for model in service_of(request).registry.models.values()]
    return Models(models=sorted(found, key=lambda each: (not each.default, each.name)))


@router.post("/models", status_code=201)
async def create_model(
    default: Admin,
    request: Request,
    body: ModelBody,
    idempotency_key: IdempotencyKey = None,
) -> ModelInfo:
    """`learning` is the `[learning]` table."""
    learning = body.learning.model_dump(exclude_unset=True)
    made_by = Ticket.of("", idempotency_key, learning).digest if idempotency_key else ""
    model = await run_in_threadpool(service_of(request).registry.create, body.name, learning, made_by)
    await model.current.wait_for(0, min(_START_SECONDS, model.settings.wait_seconds))
    return _describe(model, default)


@router.delete("/models/{name}", status_code=204)
def delete_model(_: Admin, request: Request, name: Annotated[str, Path()]) -> None:
    """With its log, checkpoints, snapshots and images. It cannot be undone."""
    service_of(request).registry.delete(name)


@router.patch("/settings", **CHANGE)
async def change_settings(_: Admin, submit: Submit, body: SettingsBody) -> Update:
    """The other settings are fixed when a model is made."""
    if not (settings := body.model_dump(exclude_none=True)):
        raise InputError(f"the request changes nothing; give any of {', '.join(LIVE)}", "no_settings")
    return await submit(Configure(settings))


def _describe(model: Hosted, default: Hosted) -> ModelInfo:
    solution = serving.published.solution if (serving := model.current.serving) else None
    return ModelInfo(
        name=model.name,
        version=solution.version if solution else 0,
        samples=int(solution.memory.seen.sum()) if solution else 0,
        class_count=len(solution.labels) if solution else 0,
        default=model is default,
        inspection=bool(model.engine.config.good),
    )
