"""Assembles the front, and runs it in uvicorn."""

import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from streamalign_server.front import problems, routes
from streamalign_server.front.calls import Backend
from streamalign_server.front.decoder import Decoder
from streamalign_server.front.gate import Gate
from streamalign_server.front.tallies import Tallies
from streamalign_server.settings import ServerSettings

GRACE_SECONDS = 5
_FORWARDED = ("type", "http_version", "method", "scheme", "path", "query_string", "headers", "server", "state")


def create_front(settings: ServerSettings, backend: Backend, tallies: Tallies, threads: int) -> ASGIApp:
    async def forward(scope: Scope, receive: Receive, send: Send) -> None:
        reply = await backend.route({name: scope[name] for name in _FORWARDED}, await Request(scope, receive).body())
        scope["template"] = reply.route
        await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
        await send({"type": "http.response.body", "body": reply.body})

    app = FastAPI(openapi_url=None, routes=list(routes.router.routes))
    app.state.front, app.router.default = routes.Front(settings, backend, tallies, Decoder(threads, tallies)), forward
    problems.install(app, settings)
    gate = Gate(app, settings, backend, tallies)
    if not settings.allowed_origins:
        return gate
    return CORSMiddleware(gate, settings.allowed_origins, ["*"], ["*"], expose_headers=["Retry-After"])


class FrontServer(uvicorn.Server):
    """It stops on SIGTERM or Ctrl-C, and calls `on_stop` as it begins to."""

    def __init__(self, front: ASGIApp, on_stop: Callable[[], None] = lambda: None) -> None:
        super().__init__(
            uvicorn.Config(
                front,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                timeout_graceful_shutdown=GRACE_SECONDS,
            )
        )
        self._on_stop = on_stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)
