"""What every request passes first: the model that it names, access, the bounds on bodies, and the request metrics."""

import asyncio
import re
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamalign_server.api.access import Api
from streamalign_server.api.budgets import Budget, Budgets
from streamalign_server.api.keys import granted
from streamalign_server.messages import Served
from streamalign_server.problems import ProblemError
from streamalign_server.settings import ServerSettings

_UNDER_A_MODEL = re.compile(r"/models/([^/]+)(/(?!models\b).+)", re.DOTALL)
_SMALL_BODY_BYTES = 4 << 20
_BODIES_AT_ONCE = 2  # of the largest size
_SLOWEST_BYTES_A_SECOND = 16 << 10
_NOTE_SECONDS = 0.1


class Gate:
    def __init__(self, app: ASGIApp, api: Api) -> None:
        self._app, self._api, self._settings = app, api, api.settings
        self._noting: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, headers = time.perf_counter(), 0, Headers(scope=scope)
        scope["path"] = self._route_path(scope)
        body = scope["state"]["body"] = _Body(receive, headers, self._settings, self._api.budgets)

        async def noted_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            scope["state"]["granted"] = granted(self._settings, scope["path"], headers, "is_guest" in scope["state"])
            await self._app(scope, body.receive, noted_send)
        except ProblemError as error:
            await error.response(scope["path"])(scope, receive, noted_send)
        except asyncio.CancelledError:  # uvicorn's graceful timeout is over, and it would answer 500
            if not status:
                await ProblemError(503, "stopping", "the server is stopping; send this again").response(scope["path"])(
                    scope, receive, noted_send
                )
        finally:
            body.release()
            route = getattr(scope.get("route"), "path", "other")  # a bounded set of labels
            self._api.served.append(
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
        while self._api.served:
            await asyncio.sleep(_NOTE_SECONDS)
            await self._api.tell_metrics()


class _Body:
    """One request's share of the bytes in progress, which a stalled upload loses. A route for images raises `limit`."""

    def __init__(self, receive: Receive, headers: Headers, settings: ServerSettings, budgets: Budgets) -> None:
        self._receive, self._settings, self._budgets = receive, settings, budgets
        self.limit, self._declared = _SMALL_BODY_BYTES, int(headers.get("content-length", 0))
        self._received, self._is_whole, self._patience = 0, False, settings.stall_seconds

    async def receive(self) -> Message:
        if self._is_whole:
            return await self._receive()
        started, settings = time.monotonic(), self._settings
        self._check_size(self._declared)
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
        self._budgets.add(Budget.BYTES, size)
        self._check_size(self._received)
        if (
            self._received > _SMALL_BODY_BYTES
            and self._budgets.total(Budget.BYTES) > _BODIES_AT_ONCE * settings.max_body_bytes
        ):
            raise ProblemError(429, "overloaded", "too many large requests are in progress; send this again soon")
        return message

    def _check_size(self, size: int) -> None:
        if size > self.limit:
            more = ", or raise max_body_bytes" if self.limit == self._settings.max_body_bytes else ""
            raise ProblemError(
                413, "body_too_large", f"the body is over the limit of {self.limit:,} bytes; send less at a time{more}"
            )

    def release(self) -> None:
        self._budgets.add(Budget.BYTES, -self._received)
