"""What every request passes first: the model that it names, access, the bounds on bodies, and the request metrics."""

import re
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamalign_server.http.access import granted
from streamalign_server.http.problems import ProblemError
from streamalign_server.service import Service

_UNDER_A_MODEL = re.compile(r"/models/([^/]+)(/(?!models\b).+)", re.DOTALL)
_IMAGE_PATHS = ("/learn", "/predict")
_SMALL_BODY_BYTES = 4 << 20
_BODIES_AT_ONCE = 2  # of the largest size


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._settings, self._metrics = app, service.settings, service.metrics
        self._receiving = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.perf_counter(), 500, 0
        scope["path"] = self._route_path(scope)

        async def counted_receive() -> Message:
            nonlocal received
            message = await receive()
            size = len(message.get("body", b""))
            received, self._receiving = received + size, self._receiving + size
            self._check_size(scope["path"], received)
            if received > _SMALL_BODY_BYTES and self._receiving > _BODIES_AT_ONCE * self._settings.max_body_bytes:
                raise ProblemError(429, "overloaded", "too many large requests are in progress; send this again soon")
            return message

        async def noted_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            scope["state"]["granted"] = granted(self._settings, scope["path"], headers)
            self._check_size(scope["path"], int(headers.get("content-length", 0)))
            await self._app(scope, counted_receive, noted_send)
        except ProblemError as error:
            await error.response()(scope, receive, noted_send)
        finally:
            self._receiving -= received
            route = getattr(scope.get("route"), "path", "other")  # the template, so that the label set is bounded
            self._metrics.note_request(scope["state"]["model_name"], route, status, time.perf_counter() - started)
        return None

    def _route_path(self, scope: Scope) -> str:
        """Without the proxy's prefix, which it may or may not have cut off, and without the model's."""
        path, prefix = str(scope["path"]), self._settings.root_path
        path = path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path
        named = _UNDER_A_MODEL.fullmatch(path)
        scope.setdefault("state", {})["model_name"] = named[1] if named else None
        return named[2] if named else path

    def _check_size(self, path: str, size: int) -> None:
        limit = self._settings.max_body_bytes if path in _IMAGE_PATHS else _SMALL_BODY_BYTES
        if size > limit:
            raise ProblemError(
                413, "body_too_large", f"the body is over the limit of {limit:,} bytes; send less at a time"
            )
