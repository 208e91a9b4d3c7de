"""Labeled images in."""

import asyncio
import hashlib
from typing import Annotated

from fastapi import APIRouter, Query, Request

from streamalign.labels import check_labels, check_sample_ids
from streamalign_server.api import uploads
from streamalign_server.api.access import CHANGE, Change, Teacher, api_of
from streamalign_server.api.budgets import Budget
from streamalign_server.messages import Batch, Images
from streamalign_server.schemas.updates import Update

router = APIRouter(tags=["learn"])
Again = Annotated[
    bool, Query(description="Teach a sample that was erased, retracted or relabeled, or a known file once more")
]


@router.post("/learn", openapi_extra=uploads.documented(labeled=True), **CHANGE)
async def learn(model: Teacher, change: Change, request: Request, again: Again = False) -> Update:
    """One request is one update. It is checked whole, and durable once acknowledged."""
    api, framing = api_of(request), await model.framing()
    upload = await uploads.read(request, api.settings, labeled=True)
    labels = check_labels(upload.labels, len(upload.images), api.settings.max_label_length)
    ids = None if upload.sample_ids is None else check_sample_ids(upload.sample_ids, len(labels))
    marks = await uploads.checked_marks(upload.marks, len(labels))
    with api.budgets.room(Budget.LEARNING, 3 * framing.size**2 * len(labels), api.settings, "max_queued_bytes"):
        pixels, warnings = await api.decoder.decode(upload.images, framing, request, to_learn=True)
    images, crops = Images(upload.files, upload.names, framing, pixels), [each.crop for each in upload.images]
    digests = await asyncio.to_thread(lambda: [hashlib.sha256(each).hexdigest() for each in images.files])
    del upload  # the files need not wait with the request
    update = change.answer(await model.learn(Batch(images, digests, labels, ids, crops, again, marks), change.options))
    return update.model_copy(update={"warnings": [*update.warnings, *warnings]}) if warnings else update
