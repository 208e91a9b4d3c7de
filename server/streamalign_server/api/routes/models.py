"""The models of this server, and their settings."""

from typing import Annotated

from fastapi import APIRouter, Path

from streamalign.config import LIVE
from streamalign.errors import InputError
from streamalign_server.api.access import CHANGE, Admin, Change, IdempotencyKey, Reader
from streamalign_server.schemas.models import ModelBody, ModelInfo, Models, RelearnBody, RelearnPlan, SettingsBody
from streamalign_server.schemas.updates import Update

router = APIRouter(tags=["models"])


@router.get("/models")
async def models(server: Reader) -> Models:
    """The default model first, and then by name."""
    return await server.models()


@router.post("/models", status_code=201)
async def create_model(server: Admin, body: ModelBody, idempotency_key: IdempotencyKey = None) -> ModelInfo:
    """`learning` is the `[learning]` table."""
    return await server.create_model(body.name, body.learning.model_dump(exclude_unset=True), idempotency_key)


@router.delete("/models/{name}", status_code=204)
async def delete_model(server: Admin, name: Annotated[str, Path()]) -> None:
    """With its log, checkpoints, snapshots and images. It cannot be undone."""
    await server.delete_model(name)


@router.patch("/settings", **CHANGE)
async def change_settings(_: Admin, change: Change, body: SettingsBody) -> Update:
    """The other settings change by relearning."""
    if not (settings := body.model_dump(exclude_none=True)):
        raise InputError(f"the request changes nothing; give any of {', '.join(LIVE)}", "no_settings")
    return await change("settings", settings)


@router.post("/relearn", **CHANGE)
async def relearn(model: Admin, change: Change, body: RelearnBody) -> Update:
    """Learn the kept images again under other settings, while the model serves and learns."""
    asked = body.learning.model_dump(exclude_unset=True)
    return change.answer(await model.relearn(asked, body.allow_gaps, change.options))


@router.post("/relearn/plan")
async def plan(model: Admin, body: RelearnBody) -> RelearnPlan:
    """What relearning would lead to, and which classes lack images. It changes nothing."""
    return await model.plan(body.learning.model_dump(exclude_unset=True))


@router.delete("/relearn", **CHANGE)
async def cancel_relearning(_: Admin, change: Change) -> Update:
    return await change("cancel_relearn")
