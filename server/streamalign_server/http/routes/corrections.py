"""Corrections: classes, single batches, and snapshots to go back to."""

from fastapi import APIRouter, Response

from streamalign import storage
from streamalign.errors import RefusedError
from streamalign.export import Export
from streamalign.labels import normalize
from streamalign.model import changes
from streamalign_server import schemas
from streamalign_server.front.problems import ProblemError
from streamalign_server.front.routes import CHANGE
from streamalign_server.hosted import Hosted
from streamalign_server.http.access import Admin
from streamalign_server.http.routes.status import serving
from streamalign_server.http.routes.updates import Version
from streamalign_server.http.submission import Submit
from streamalign_server.schemas import Name, Update
from streamalign_server.store import entries
from streamalign_server.store.checkpoints import find_snapshot, read_snapshot

router = APIRouter(tags=["corrections"])


def _label(model: Hosted, text: object) -> str:
    return normalize(text, model.settings.max_label_length)


@router.post("/classes/rename", **CHANGE)
async def rename(model: Admin, submit: Submit, body: schemas.ClassToBody) -> Update:
    """The old label stays as an alias."""
    return await submit(changes.Rename(_label(model, body.label), _label(model, body.to)))


@router.post("/classes/merge", **CHANGE)
async def merge(model: Admin, submit: Submit, body: schemas.ClassToBody) -> Update:
    """`label` joins `to`, and stays as an alias of it."""
    return await submit(changes.Merge(_label(model, body.label), _label(model, body.to)))


@router.post("/classes/delete", **CHANGE)
async def delete(model: Admin, submit: Submit, body: schemas.ClassBody) -> Update:
    """Also removes the class's held-out and archived images."""
    return await submit(changes.Delete(_label(model, body.label)))


@router.post("/updates/{version}/retract", **CHANGE)
async def retract(_: Admin, submit: Submit, version: Version) -> Update:
    """Take one batch back, and keep later learning."""
    return await submit(changes.Retract(version))


@router.post("/classes/unalias", **CHANGE)
async def unalias(model: Admin, submit: Submit, body: schemas.ClassBody) -> Update:
    """Free an alias, so that it can name a class of its own."""
    return await submit(changes.Unalias(_label(model, body.label)))


@router.post("/adapter/reset", **CHANGE)
async def reset_adapter(_: Admin, submit: Submit) -> Update:
    """Forget all gradient steps, and keep the memory."""
    return await submit(changes.ResetAdapter())


@router.post("/snapshots", **CHANGE)
async def take_snapshot(model: Admin, submit: Submit, body: schemas.SnapshotBody) -> Update:
    if body.name.startswith(entries.PERIODIC_PREFIX):
        raise ProblemError(
            422, "reserved_name", f"names that start with {entries.PERIODIC_PREFIX!r} are for periodic snapshots"
        )
    return await submit(entries.TakeSnapshot(body.name, model.settings.max_snapshots))


@router.get("/snapshots")
def snapshots(model: Admin) -> schemas.Snapshots:
    saved = serving(model).published.snapshots
    return schemas.Snapshots(snapshots=[schemas.SnapshotInfo(**vars(each)) for each in saved])


@router.post("/snapshots/{name}/restore", **CHANGE)
async def restore(_: Admin, submit: Submit, name: Name) -> Update:
    """A restore is a new version."""
    return await submit(entries.Restore(name))


@router.delete("/snapshots/{name}", **CHANGE)
async def delete_snapshot(_: Admin, submit: Submit, name: Name) -> Update:
    return await submit(entries.DropSnapshot(name))


@router.get(
    "/snapshots/{name}/export", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}}
)
def export(model: Admin, name: Name) -> Response:
    """One file for `serve --from-export` and `Learner.load`."""
    try:
        snapshot = find_snapshot(serving(model).published.snapshots, name)
    except RefusedError as error:
        raise ProblemError(404, "no_such_snapshot", str(error)) from error
    engine = model.engine
    data = storage.dumps(Export(engine.bundle, engine.config, read_snapshot(model.store.saves, snapshot)))
    headers = {"Content-Disposition": f'attachment; filename="{name}.safetensors"'}
    return Response(data, headers=headers, media_type="application/octet-stream")
