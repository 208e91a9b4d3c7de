"""The learned samples of the retract window: list them, see them, and correct them."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from streamalign.errors import InputError
from streamalign.labels import check_labels, check_sample_ids, normalize
from streamalign.memory.sample_ids import SampleIds, key_of
from streamalign.model.changes import Erase, Relabel
from streamalign_server.front import uploads
from streamalign_server.front.problems import ProblemError
from streamalign_server.front.routes import CHANGE
from streamalign_server.http.access import Admin, Teacher
from streamalign_server.http.routes.status import serving
from streamalign_server.http.submission import Submit
from streamalign_server.http.teaching import check_classes
from streamalign_server.schemas import EraseBody, Known, LabelsBody, Sample, Samples, Update

router = APIRouter(tags=["samples"])
_MOST_ASKED = 10_000


@router.get("/samples", response_model_exclude_unset=True)
def samples(
    model: Teacher,
    label: str | None = None,
    version: Annotated[int | None, Query(gt=-(2**53), lt=2**53)] = None,
    suspect: Annotated[bool, Query(description="Likely wrong labels, the worst first")] = False,
    offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Samples:
    """The newest first."""
    catalogue, part = serving(model).published.solution.catalogue, slice(offset, offset + limit)
    wanted = normalize(label, model.settings.max_label_length) if label else None
    found, total = catalogue.select(wanted, version, suspect, part) if catalogue else ([], 0)
    hidden = () if suspect else ("suggestion", "confidence")
    shown = [Sample(**{name: value for name, value in vars(each).items() if name not in hidden}) for each in found]
    return Samples(samples=shown, total=total, next_offset=part.stop if part.stop < total else None)


@router.get("/samples/image", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def thumbnail(model: Teacher, id: str) -> Response:
    catalogue, (sample_id,) = serving(model).published.solution.catalogue, check_sample_ids([id], 1)
    if not catalogue or (digest := catalogue.digest(sample_id)) is None:
        raise ProblemError(404, "no_such_sample", f"there is no sample {sample_id!r} in the retract window")
    if not (picture := model.store.thumbnails.get(digest)):
        detail = "this sample has no thumbnail: they were off when it was learned, or it is past thumbnail_bytes"
        raise ProblemError(404, "no_thumbnail", detail)
    return Response(picture, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


@router.post("/samples/known")
def known(model: Teacher, body: LabelsBody) -> Known:
    """Whether the model has each id under that label. A replica knows only the retract window."""
    if len(body.sample_ids) > _MOST_ASKED:
        raise InputError(f"the request has more than {_MOST_ASKED:,} ids; split it", "too_many_ids")
    keys = [*map(key_of, check_sample_ids(body.sample_ids, len(body.sample_ids), distinct=False))]
    labels, published = check_labels(body.labels, len(keys), model.settings.max_label_length), serving(model).published
    found, ids = published.sample_ids.find(keys), published.solution.classes.ids
    for page in published.solution.pages:
        found |= SampleIds(page.keys, page.class_ids).find(keys)
    return Known(known=[found.get(key, -1) == ids.get(label) for key, label in zip(keys, labels, strict=True)])


@router.post("/samples/relabel", **CHANGE)
async def relabel(model: Teacher, submit: Submit, body: LabelsBody) -> Update:
    """The samples count as if they had come with these labels."""
    uploads.check_count(len(body.sample_ids), model.settings, "sample_ids")
    ids = check_sample_ids(body.sample_ids, len(body.sample_ids))
    labels = check_labels(body.labels, len(ids), model.settings.max_label_length)
    return await submit(Relabel(ids, labels, model.settings.max_classes), warnings=check_classes(model, labels))


@router.post("/samples/erase", **CHANGE)
async def erase(model: Admin, submit: Submit, body: EraseBody) -> Update:
    """Their thumbnails and their held and archived images go too."""
    uploads.check_count(len(body.sample_ids), model.settings, "sample_ids")
    ids = check_sample_ids(body.sample_ids, len(body.sample_ids), distinct=False)
    update = await submit(Erase(ids))
    await run_in_threadpool(model.held.drop, ids)
    return update
