"""What every request passes first: the model that it names, access, the bounds on bodies, and the request metrics."""

import asyncio
import re
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamalign_server.front.calls import Backend, Served
from streamalign_server.front.keys import granted
from streamalign_server.front.problems import ProblemError
from streamalign_server.front.tallies import Tallies, Tally
from streamalign_server.settings import ServerSettings

_UNDER_A_MODEL = re.compile(r"/models/([^/]+)(/(?!models\b).+)", re.DOTALL)
_IMAGE_PATHS = ("/learn", "/predict")
_SMALL_BODY_BYTES = 4 << 20
_BODIES_AT_ONCE = 2  # of the largest size
_SLOWEST_BYTES_A_SECOND = 16 << 10
_NOTE_SECONDS = 0.1


class Gate:
    def __init__(self, app: ASGIApp, settings: ServerSettings, backend: Backend, tallies: Tallies) -> None:
        self._app, self._settings, self._backend, self._tallies = app, settings, backend, tallies
        self._served: list[Served] = []
        self._noting: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0
        scope["path"] = self._route_path(scope)
        body = _Body(receive, self._settings, self._tallies, scope["path"] in _IMAGE_PATHS)

        async def noted_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            scope["state"]["granted"] = granted(self._settings, scope["path"], headers)
            body.check_size(int(headers.get("content-length", 0)))
            if scope["path"] == "/metrics":
                await self._note()
            await self._app(scope, body.receive, noted_send)
        except ProblemError as error:
            await error.response()(scope, receive, noted_send)
        except asyncio.CancelledError:  # uvicorn's graceful timeout is over, and it would answer 500
            if not status:
                await ProblemError(503, "stopping", "the server is stopping; send this again").response()(
                    scope, receive, noted_send
                )
        finally:
            body.release()
            route = scope.get("template") or getattr(scope.get("route"), "path", "other")  # a bounded set of labels
            self._served.append(
                Served(scope["state"]["model_name"], route, status or 500, time.perf_counter() - started)
            )
            if not self._noting or self._noting.done():
                self._noting = asyncio.create_task(self._note_soon())

    def _route_path(self, scope: Scope) -> str:
        """Without the proxy's prefix, which it may or may not have cut off, and without the model's."""
        path, prefix = str(scope["path"]), self._settings.root_path
        path = path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path
        named = _UNDER_A_MODEL.fullmatch(path)
        scope.setdefault("state", {})["model_name"] = named[1] if named else None
        return named[2] if named else path

    async def _note_soon(self) -> None:
        while self._served:
            await asyncio.sleep(_NOTE_SECONDS)
            await self._note()

    async def _note(self) -> None:
        served, self._served = self._served, []
        await self._backend.note(served)


class _Body:
    """One request's share of the bytes in progress, which a stalled upload loses."""

    def __init__(self, receive: Receive, settings: ServerSettings, tallies: Tallies, has_images: bool) -> None:
        self._receive, self._settings, self._tallies = receive, settings, tallies
        self._limit = settings.max_body_bytes if has_images else _SMALL_BODY_BYTES
        self._received, self._is_whole, self._patience = 0, False, settings.stall_seconds

    async def receive(self) -> Message:
        if self._is_whole:
            return await self._receive()
        started, settings = time.monotonic(), self._settings
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            raise ProblemError(
                408, "stalled", f"the upload stalled for {settings.stall_seconds:g} s; send it again"
            ) from None
        size, self._is_whole = len(message.get("body", b"")), not message.get("more_body")
        earned = size / _SLOWEST_BYTES_A_SECOND - (time.monotonic() - started)
        self._received, self._patience = self._received + size, min(self._patience + earned, settings.stall_seconds)
        self._tallies.add(Tally.BYTES, size)
        self.check_size(self._received)
        if (
            self._received > _SMALL_BODY_BYTES
            and self._tallies.total(Tally.BYTES) > _BODIES_AT_ONCE * settings.max_body_bytes
        ):
            raise ProblemError(429, "overloaded", "too many large requests are in progress; send this again soon")
        return message

    def check_size(self, size: int) -> None:
        if size > self._limit:
            raise ProblemError(
                413, "body_too_large", f"the body is over the limit of {self._limit:,} bytes; send less at a time"
            )

    def release(self) -> None:
        self._tallies.add(Tally.BYTES, -self._received)
