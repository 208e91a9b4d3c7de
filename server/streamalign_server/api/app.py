"""Assembles the one app, and runs it in uvicorn."""

import asyncio
import logging
import socket
from collections.abc import Callable
from importlib.metadata import version

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamalign_server import problems
from streamalign_server.api import accounts
from streamalign_server.api.access import Api, Transport
from streamalign_server.api.budgets import Budgets
from streamalign_server.api.decoder import Decoder
from streamalign_server.api.gate import Gate
from streamalign_server.api.routes import (
    choosing,
    console,
    corrections,
    docs,
    events,
    learn,
    models,
    predict,
    record,
    review,
    samples,
    status,
    updates,
    v2,
)
from streamalign_server.schemas.problems import Problem
from streamalign_server.settings import ServerSettings

logger = logging.getLogger(__name__)
GRACE_SECONDS = 5


def create_app(settings: ServerSettings, transport: Transport, budgets: Budgets, threads: int) -> ASGIApp:
    app = FastAPI(
        title="StreamAlign",
        summary="An image classifier that keeps learning in production",
        version=version("streamalign"),
        docs_url=None,
        redoc_url=None,
        servers=[
            {"url": settings.root_path or "/", "description": "The default model"},
            {"url": settings.root_path + "/models/{model}", "variables": {"model": {"default": settings.name}}},
        ],
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for the OpenAPI document
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
    )
    app.state.api = Api(settings, transport, budgets, Decoder(threads, budgets, settings.max_pixels))
    for module in (
        predict,
        learn,
        review,
        record,
        events,
        updates,
        samples,
        corrections,
        models,
        choosing,
        status,
        v2,
        console,
        docs,
    ):
        app.include_router(module.router)
    problems.install(app, settings)
    gate = Gate(app, app.state.api)
    if not settings.allowed_origins:
        return gate
    return CORSMiddleware(gate, settings.allowed_origins, ["*"], ["*"], expose_headers=["Retry-After"])


def _protocol(settings: ServerSettings) -> type[asyncio.Protocol]:
    seconds, is_private = settings.stall_seconds, not (settings.has_keys or settings.allow_no_keys)
    if is_private and not accounts.can_tell():
        logger.warning("Every account of this machine can use this server and see its pictures, unless it has keys")

    class Protocol(HttpToolsProtocol):
        """It closes a connection whose next headers take too long. uvicorn times only silence after an answer."""

        _timer: asyncio.TimerHandle

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            if is_private and (not (self.client and self.server) or accounts.is_anothers(self.client, self.server)):
                self.app_state = self.app_state | {"is_guest": True}
            self._timer = self.loop.call_later(seconds, self._close_if_idle)

        def on_response_complete(self) -> None:
            super().on_response_complete()
            self._timer.cancel()
            if not self.transport.is_closing():
                self._timer = self.loop.call_later(seconds, self._close_if_idle)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._timer.cancel()

        def _close_if_idle(self) -> None:
            if not self.cycle or self.cycle.response_complete:
                self.transport.close()

    return Protocol


class Server(uvicorn.Server):
    """It stops on SIGTERM or Ctrl-C, and calls `on_stop` as it begins to."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, on_stop: Callable[[], None] = lambda: None) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=_protocol(settings),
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
