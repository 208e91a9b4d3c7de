"""What a route asks for: a scope, and with it the model that the request names."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from streamalign_server.front.keys import Scope, require
from streamalign_server.hosted import Hosted
from streamalign_server.registry import Registry
from streamalign_server.service import Service


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def find(registry: Registry, name: str | None) -> Hosted:
    name = name or registry.default.name
    return registry.models.get(name) or await run_in_threadpool(registry.find, name)


async def asked_model(request: Request) -> Hosted:
    return await find(service_of(request).registry, request.state.model_name)


def _needs(scope: Scope) -> Callable[..., Awaitable[Hosted]]:
    async def check(request: Request) -> Hosted:
        require(request.state.granted, scope)
        return await asked_model(request)

    return check


Reader = Annotated[Hosted, Depends(_needs(Scope.PREDICT))]
Teacher = Annotated[Hosted, Depends(_needs(Scope.LEARN))]
Admin = Annotated[Hosted, Depends(_needs(Scope.ADMIN))]
