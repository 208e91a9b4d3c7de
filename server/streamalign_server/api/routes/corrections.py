"""Corrections: classes, single batches, and snapshots to go back to."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from streamalign.labels import normalize
from streamalign_server.api.access import CHANGE, Admin, Change, Settings
from streamalign_server.api.routes.updates import Version
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.classes import ClassBody, ClassToBody
from streamalign_server.schemas.fields import Name
from streamalign_server.schemas.snapshots import PERIODIC_PREFIX, WAY_BACK_PREFIX, SnapshotBody, Snapshots
from streamalign_server.schemas.updates import Update

router = APIRouter(tags=["corrections"])


def _labels(body: ClassBody, settings: Settings) -> list[str]:
    return [normalize(text, settings.max_label_length) for _, text in body]


@router.post("/classes/rename", **CHANGE)
async def rename(_: Admin, change: Change, settings: Settings, body: ClassToBody) -> Update:
    """The old label stays as an alias."""
    return await change("rename", *_labels(body, settings))


@router.post("/classes/merge", **CHANGE)
async def merge(_: Admin, change: Change, settings: Settings, body: ClassToBody) -> Update:
    """`label` joins `to`, and stays as an alias of it."""
    return await change("merge", *_labels(body, settings))


@router.post("/classes/delete", **CHANGE)
async def delete(_: Admin, change: Change, settings: Settings, body: ClassBody) -> Update:
    """Its pictures go once no snapshot holds them."""
    return await change("delete", *_labels(body, settings))


@router.post("/classes/unalias", **CHANGE)
async def unalias(_: Admin, change: Change, settings: Settings, body: ClassBody) -> Update:
    """Free an alias, so that it can name a class of its own."""
    return await change("unalias", *_labels(body, settings))


@router.post("/updates/{version}/retract", **CHANGE)
async def retract(_: Admin, change: Change, version: Version) -> Update:
    """Take one batch back, and keep later learning."""
    return await change("retract", version)


@router.post("/adapter/reset", **CHANGE)
async def reset_adapter(_: Admin, change: Change) -> Update:
    """Forget all gradient steps, and keep the memory."""
    return await change("reset_adapter")


@router.post("/snapshots", **CHANGE)
async def take_snapshot(_: Admin, change: Change, settings: Settings, body: SnapshotBody) -> Update:
    if body.name.startswith(PERIODIC_PREFIX):
        raise ProblemError(
            422, "reserved_name", f"names that start with {PERIODIC_PREFIX!r} are for periodic snapshots"
        )
    most = settings.periodic_snapshots_kept if body.name.startswith(WAY_BACK_PREFIX) else settings.max_snapshots
    return await change("snapshot", body.name, most)


@router.get("/snapshots")
async def snapshots(model: Admin) -> Snapshots:
    return await model.snapshots()


@router.post("/snapshots/{name}/restore", **CHANGE)
async def restore(_: Admin, change: Change, name: Name) -> Update:
    """A restore is a new version, with the snapshot's bundle and settings. What was erased stays so."""
    return await change("restore", name)


@router.delete("/snapshots/{name}", **CHANGE)
async def delete_snapshot(_: Admin, change: Change, name: Name) -> Update:
    return await change("delete_snapshot", name)


@router.get(
    "/snapshots/{name}/export", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}}
)
async def export(
    model: Admin,
    name: Name,
    backup: Annotated[bool, Query(description="Add the trunk's outputs, from which pictures can be recovered")] = False,
) -> Response:
    """One file for `serve --from-export` and `Learner.load`."""
    headers = {"Content-Disposition": f'attachment; filename="{name}.safetensors"'}
    return Response(await model.export(name, backup), headers=headers, media_type="application/octet-stream")
