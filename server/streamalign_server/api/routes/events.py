"""Server-sent events."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import Annotated

import redis
from fastapi import APIRouter, Header, Query
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.responses import Response

from streamalign.errors import StreamAlignError
from streamalign_server.api.access import Teacher
from streamalign_server.messages import Event
from streamalign_server.problems import ProblemError

router = APIRouter(tags=["record"])
_ID = r"^(0|[0-9]{1,18}-[0-9]{1,18})?$"
_QUIET_SECONDS = 10
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # or nginx would hold the events back


@router.get("/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def events(
    model: Teacher,
    last_event_id: Annotated[str | None, Header(pattern=_ID)] = None,
    after: Annotated[str | None, Query(pattern=_ID, description="An event's id, or 0; by default, now")] = None,
    follow: Annotated[bool, Query(description="With false, it ends once there are no more")] = True,
) -> Response:
    """`prediction`, `update`, `drift` and `gap`. `Last-Event-ID` resumes, on any replica."""
    first = last_event_id or after or await model.last_event()
    first = "-".join(str(int(part)) for part in f"{first}-0".split("-")[:2])

    async def stream(last: str, found: list[Event]) -> AsyncIterator[bytes]:
        yield format_sse_event(id=last, retry=1000)  # so that a listener that has heard nothing yet can resume too
        said = time.monotonic()
        # After a fault the listener connects again, and is told the cause if that lasts.
        with contextlib.suppress(ProblemError, StreamAlignError, redis.RedisError):
            while found or follow:
                if found or time.monotonic() - said > _QUIET_SECONDS:
                    texts = (format_sse_event(id=each.id, event=each.event, data_str=each.data) for each in found)
                    yield b"".join(texts) or KEEPALIVE_COMMENT
                    last, said = found[-1].id if found else last, time.monotonic()
                found = await model.events(last, follow)

    return EventSourceResponse(stream(first, await model.events(first, False)), headers=_HEADERS)
