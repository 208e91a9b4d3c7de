"""The kept predictions, as pages and as CSV, and the counts of all traffic."""

import csv
import io
import json
import math
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from streamalign.labels import normalize
from streamalign_server.api.access import Settings, Teacher
from streamalign_server.messages import Filter, Json
from streamalign_server.schemas.predictions import Counts, KeptPredictions

router = APIRouter(tags=["record"])
Time = Annotated[float | None, Query(ge=0, lt=1e11, description="Unix seconds; `since` is included, `until` is not")]
_PAGE = 1000
_COLUMNS = (
    *("id", "time", "name", "version", "verdict", "defect_score", "label", "confidence", "sure_label", "unknown"),
    *("novelty", "given_label", "regions"),
)
_FORMULA = tuple("=+-@＝＋－＠")


async def _filter(
    settings: Settings,
    verdict: Literal["pass", "reject", ""] | None = None,
    label: str | None = None,
    since: Time = None,
    until: Time = None,
) -> Filter:
    wanted = normalize(label, settings.max_label_length) if label else None
    return Filter(verdict, wanted, since or 0, math.inf if until is None else until)


Wanted = Annotated[Filter, Depends(_filter)]


@router.get("/predictions", response_model=KeptPredictions)
async def predictions(
    model: Teacher,
    wanted: Wanted,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: Annotated[int, Query(ge=1, le=_PAGE)] = 100,
) -> Response:
    """Those that are kept, the newest first."""
    return Response(to_json(await model.predictions(wanted, offset, limit)), media_type="application/json")


@router.get("/predictions.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
async def predictions_as_csv(model: Teacher, wanted: Wanted) -> Response:
    """All that match. Text that a spreadsheet would take for a formula starts with an apostrophe."""

    async def pages(page: Json) -> AsyncIterator[str]:
        yield "\ufeff" + _lines([_COLUMNS])  # without the mark, Excel misreads UTF-8
        seen = set[str]()
        while rows := [each for each in page["predictions"] if each["id"] not in seen]:
            yield _lines([_cell(name, row.get(name)) for name in _COLUMNS] for row in rows)
            # By time, since new predictions shift the offsets.
            seen, until = {each["id"] for each in page["predictions"]}, math.nextafter(rows[-1]["time"], math.inf)
            page = await model.predictions(wanted._replace(until=until), 0, _PAGE)

    headers = {"Content-Disposition": 'attachment; filename="predictions.csv"'}
    return StreamingResponse(pages(await model.predictions(wanted, 0, _PAGE)), headers=headers, media_type="text/csv")


@router.get("/predictions/counts")
async def counts(
    model: Teacher,
    since: Time = None,
    until: Time = None,
    step: Annotated[int, Query(ge=60, le=31 * 86_400, multiple_of=60, description="Seconds")] = 60,
) -> Counts:
    """Of all traffic, kept or not, while `keep` is not `asked`. The last hour by default."""
    return await model.counts(since, until, step)


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _cell(name: str, value: object) -> object:
    if name == "time" and isinstance(value, float):
        return datetime.fromtimestamp(value, UTC).isoformat(timespec="milliseconds")
    if isinstance(value, list | bool):
        return json.dumps(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA) else value
