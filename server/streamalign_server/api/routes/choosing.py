"""What a model starts from: the names of its classes, and the bundle that suits its images."""

from fastapi import APIRouter

from streamalign.labels import check_labels
from streamalign_server.api import uploads
from streamalign_server.api.access import CHANGE, Admin, Change, Settings, Teacher
from streamalign_server.schemas.classes import ClassesBody
from streamalign_server.schemas.models import CompareBody, Comparison
from streamalign_server.schemas.updates import Update

router = APIRouter(tags=["models"])


@router.post("/classes", **CHANGE)
async def add_classes(model: Teacher, change: Change, settings: Settings, body: ClassesBody) -> Update:
    """Add classes that have no image yet, or give known ones their names. The bundle must read text."""
    uploads.check_count(len(body.labels), settings, "labels")
    labels = check_labels(body.labels, len(body.labels), settings.max_label_length)
    return change.answer(await model.add_classes(labels, body.descriptions, change.options))


@router.post("/compare", status_code=202)
async def compare(model: Admin, body: CompareBody) -> Comparison:
    """Start to try bundles and sizes on some of the kept images. The model stays as it is."""
    return await model.compare(body.bundles, body.image_sizes, body.images)


@router.get("/compare")
async def comparison(model: Admin) -> Comparison:
    """The latest comparison, for a day."""
    return await model.comparison()


@router.delete("/compare")
async def stop_comparing(model: Admin) -> Comparison:
    return await model.stop_comparing()
