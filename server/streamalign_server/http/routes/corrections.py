"""Corrections: classes, single batches and samples, and snapshots to go back to."""

from fastapi import APIRouter, Response

from streamalign import storage
from streamalign.errors import RefusedError
from streamalign.export import Export
from streamalign.labels import normalize
from streamalign_server.http import changes, schemas, uploads
from streamalign_server.http.access import Admin
from streamalign_server.http.changes import Change
from streamalign_server.http.problems import ProblemError
from streamalign_server.http.routes.learn import Version
from streamalign_server.http.routes.status import serving
from streamalign_server.http.schemas import SnapshotName, Update
from streamalign_server.learning.applier import PERIODIC_PREFIX, find_snapshot, read_snapshot
from streamalign_server.log import entries
from streamalign_server.service import Service

router = APIRouter(tags=["corrections"])


def _label(service: Service, text: object) -> str:
    return normalize(text, service.settings.max_label_length)


@router.post("/classes/rename", **changes.ROUTE)
async def rename(service: Admin, change: Change, body: schemas.ClassToBody) -> Update:
    """The old label stays as an alias."""
    return await change.submit(entries.Rename(_label(service, body.label), _label(service, body.to)))


@router.post("/classes/merge", **changes.ROUTE)
async def merge(service: Admin, change: Change, body: schemas.ClassToBody) -> Update:
    """`label` joins `to`, and stays as an alias of it."""
    return await change.submit(entries.Merge(_label(service, body.label), _label(service, body.to)))


@router.post("/classes/delete", **changes.ROUTE)
async def delete(service: Admin, change: Change, body: schemas.ClassBody) -> Update:
    """Also removes the class's held-out and archived images."""
    return await change.submit(entries.Delete(_label(service, body.label)))


@router.post("/updates/{version}/retract", **changes.ROUTE)
async def retract(_: Admin, change: Change, version: Version) -> Update:
    """Take one batch back, and keep later learning."""
    return await change.submit(entries.Retract(version))


@router.post("/samples/erase", **changes.ROUTE)
async def erase(service: Admin, change: Change, body: schemas.EraseBody) -> Update:
    uploads.check_count(len(body.sample_ids), service.settings, "sample_ids")
    sample_ids = uploads.texts(body.sample_ids, len(body.sample_ids), "sample id", service.settings)
    return await change.submit(entries.Erase(sample_ids))


@router.post("/adapter/reset", **changes.ROUTE)
async def reset_adapter(_: Admin, change: Change) -> Update:
    """Forget all gradient steps, and keep the memory."""
    return await change.submit(entries.ResetAdapter())


@router.post("/snapshots", **changes.ROUTE)
async def take_snapshot(service: Admin, change: Change, body: schemas.SnapshotBody) -> Update:
    if body.name.startswith(PERIODIC_PREFIX):
        raise ProblemError(
            422, "reserved_name", f"names that start with {PERIODIC_PREFIX!r} are for periodic snapshots"
        )
    return await change.submit(entries.TakeSnapshot(body.name, service.settings.max_snapshots))


@router.get("/snapshots")
def snapshots(service: Admin) -> schemas.Snapshots:
    saved = serving(service).published.snapshots
    return schemas.Snapshots(snapshots=[schemas.SnapshotInfo(**vars(each)) for each in saved])


@router.post("/snapshots/{name}/restore", **changes.ROUTE)
async def restore(_: Admin, change: Change, name: SnapshotName) -> Update:
    """A restore is a new version."""
    return await change.submit(entries.Restore(name))


@router.delete("/snapshots/{name}", **changes.ROUTE)
async def delete_snapshot(_: Admin, change: Change, name: SnapshotName) -> Update:
    return await change.submit(entries.DropSnapshot(name))


@router.get(
    "/snapshots/{name}/export", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}}
)
def export(service: Admin, name: SnapshotName) -> Response:
    """One file for `serve --from-export` and `Learner.load`."""
    try:
        snapshot = find_snapshot(serving(service).published.snapshots, name)
    except RefusedError as error:
        raise ProblemError(404, "no_such_snapshot", str(error)) from error
    engine = service.model.engine
    data = storage.dumps(Export(engine.bundle, engine.config, read_snapshot(service.model.shelf, snapshot)))
    headers = {"Content-Disposition": f'attachment; filename="{name}.safetensors"'}
    return Response(data, headers=headers, media_type="application/octet-stream")
