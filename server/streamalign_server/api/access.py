"""What a route asks for: a scope, and with it the calls of the model that the request names."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, cast

from fastapi import Depends, Header, Query, Request, Response

from streamalign.images import Framing
from streamalign_server.api.budgets import Budgets
from streamalign_server.api.decoder import Decoder
from streamalign_server.api.keys import Scope, require
from streamalign_server.messages import ChangeOptions, Served
from streamalign_server.schemas.updates import Update
from streamalign_server.settings import ServerSettings

if TYPE_CHECKING:
    from streamalign_server.models.calls import Calls
else:
    Calls = Any  # it imports torch, and may live in another process

# A model's name or None, a method of `Calls`, and its arguments by position and by name.
Transport = Callable[[str | None, str, tuple[Any, ...], dict[str, Any]], Awaitable[Any]]
IdempotencyKey = Annotated[str | None, Header(max_length=512)]
CHANGE: dict[str, Any] = {
    "status_code": 202,
    "response_model_exclude_unset": True,
    "responses": {200: {"model": Update, "description": "Applied, with wait=true"}},
}


@dataclass
class Api:
    """What the requests of one process share."""

    settings: ServerSettings
    transport: Transport
    budgets: Budgets
    decoder: Decoder
    framings: dict[str | None, Framing] = field(default_factory=dict)  # as last heard, which saves a call
    served: list[Served] = field(default_factory=list)  # not yet told to the metrics

    def model(self, name: str | None) -> Calls:
        return cast(Calls, _Proxy(functools.partial(self.transport, name)))

    async def tell_metrics(self) -> None:
        served, self.served = self.served, []
        await self.model(None).note(served)


class _Proxy:
    def __init__(self, send: Callable[..., Awaitable[Any]]) -> None:
        self._send = send

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return lambda *arguments, **named: self._send(method, arguments, named)


@dataclass(frozen=True)
class Changer:
    """For a route that changes the model."""

    request: Request
    response: Response
    options: ChangeOptions

    async def __call__(self, kind: str, *fields: object) -> Update:
        return self.answer(await model_of(self.request).change(self.options, kind, *fields))

    def answer(self, answer: tuple[bool, Update]) -> Update:
        self.response.status_code = 200 if answer[0] else 202
        return answer[1]


def api_of(request: Request) -> Api:
    return cast(Api, request.app.state.api)


def model_of(request: Request) -> Calls:
    return api_of(request).model(request.state.model_name)


def _needs(scope: Scope) -> Any:
    async def check(request: Request) -> Calls:
        require(request, scope)
        return model_of(request)

    return Depends(check)


async def _settings(request: Request) -> ServerSettings:
    return api_of(request).settings


async def _changer(
    request: Request,
    response: Response,
    wait: Annotated[bool, Query(description="Answer once the change is applied")] = False,
    if_version: Annotated[
        int | None, Query(ge=0, lt=2**53, description="Refuse it if a change after this version bears on it")
    ] = None,
    idempotency_key: IdempotencyKey = None,
) -> Changer:
    return Changer(request, response, ChangeOptions(wait, idempotency_key, if_version))


Reader = Annotated[Calls, _needs(Scope.PREDICT)]
Teacher = Annotated[Calls, _needs(Scope.LEARN)]
Admin = Annotated[Calls, _needs(Scope.ADMIN)]
Settings = Annotated[ServerSettings, Depends(_settings)]
Change = Annotated[Changer, Depends(_changer)]
