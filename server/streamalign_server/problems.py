"""Every error as an RFC 9457 problem document."""

import errno
import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import redis
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from streamalign.errors import ConfigError, InputError, ItemsError, NoClassesError, RefusedError, StorageError
from streamalign_server import disk
from streamalign_server.errors import (
    KeyReusedError,
    LogError,
    MissingImageError,
    NoSuchModelError,
    OverloadedError,
    UnavailableError,
)
from streamalign_server.schemas.problems import ItemError, Problem
from streamalign_server.settings import ServerSettings

logger = logging.getLogger(__name__)
_ERRORS_SHOWN = 3
_STATUSES: dict[type[Exception], tuple[int, str]] = {
    NoClassesError: (409, "no_classes"),
    NoSuchModelError: (404, "no_such_model"),
    ConfigError: (422, "invalid_settings"),
    RefusedError: (409, "refused"),
    KeyReusedError: (422, "idempotency_key_reused"),
    OverloadedError: (429, "overloaded"),
    LogError: (503, "log_unusable"),
    MissingImageError: (404, "missing_image"),
    StorageError: (503, "storage"),
    UnavailableError: (503, "unavailable"),
    ClientDisconnect: (400, "disconnected"),
}
_ITEM_STATUSES = {"too_many_pixels": 413, "unsupported_format": 415}


class ProblemError(Exception):
    def __init__(
        self, status: int, code: str, detail: str, errors: Sequence[ItemError] = (), version: int | None = None
    ) -> None:
        super().__init__(detail)
        detail = detail.encode(errors="backslashreplace").decode()
        title = HTTPStatus(status).phrase
        self.problem = Problem(
            title=title, status=status, code=code, detail=detail, errors=list(errors), version=version
        )

    def __reduce__(self) -> tuple[Any, ...]:
        problem = self.problem
        return ProblemError, (problem.status, problem.code, problem.detail, problem.errors, problem.version)

    @classmethod
    def of_items(cls, errors: Sequence[ItemError]) -> "ProblemError":
        statuses = {_ITEM_STATUSES.get(error.code, 422) for error in errors}
        more = f" (and {len(errors) - _ERRORS_SHOWN} more)" if len(errors) > _ERRORS_SHOWN else ""
        detail = ". ".join(error.detail for error in errors[:_ERRORS_SHOWN]) + more
        return cls(max(statuses), errors[0].code, detail, errors)

    @classmethod
    def of_validation(cls, errors: Sequence[Any]) -> "ProblemError":
        """Names the place and the rule, and never echoes the input."""
        items = [
            ItemError(
                index=next((part for part in error["loc"] if isinstance(part, int)), None),
                code=error["type"],
                detail=f"{_place(error['loc'])}: {error['msg']}",
            )
            for error in errors[:100]
        ]
        return cls.of_items(items)

    def response(self, path: str, headers: dict[str, str] | None = None) -> Response:
        status = self.problem.status
        extra = {
            408: {"Connection": "close"},
            401: {"WWW-Authenticate": "Bearer"},
            429: {"Retry-After": "1"},
            503: {"Retry-After": "1"},
        }
        if f"{path}/".startswith("/v2/"):  # the Open Inference Protocol has its own form
            return JSONResponse({"error": self.problem.detail}, status, extra.get(status, {}) | (headers or {}))
        body = self.problem.model_dump_json(exclude={"version"} if self.problem.version is None else None)
        return Response(body, status, extra.get(status, {}) | (headers or {}), "application/problem+json")


def _place(location: Sequence[object]) -> str:
    """Past a list's index come only the names of a union's types."""
    end = next((at + 1 for at, part in enumerate(location) if isinstance(part, int)), 3)
    return ".".join(str(part)[:64] for part in location[:end]) or "body"


def full_disk(error: Exception, settings: ServerSettings) -> disk.FullError | None:
    """If that is the cause. It is for nothing else that the embedded Redis takes no writes."""
    if isinstance(error, disk.FullError):
        return error
    is_embedded = isinstance(error, redis.RedisError) and not settings.redis_url
    is_suspect = is_embedded or (isinstance(error, OSError) and error.errno in disk.NO_SPACE)
    if (is_embedded and "NOREPLICAS" in str(error)) or (is_suspect and not disk.has_room(settings.data_dir)):
        return disk.FullError(settings.data_dir)
    return None


def storage_trouble(error: Exception, settings: ServerSettings) -> str:
    return str(
        full_disk(error, settings)
        or (f"Redis is unavailable ({error})" if isinstance(error, redis.RedisError) else error)
    )


def translate(error: Exception, settings: ServerSettings) -> ProblemError:
    match error:
        case ProblemError():
            return error
        case ItemsError(items=items):
            return ProblemError.of_items(
                [ItemError(index=at, code=each.code, detail=str(each)) for at, each in items.items()]
            )
        case InputError():
            return ProblemError(422, error.code, str(error))
        case RequestValidationError():
            return ProblemError.of_validation(error.errors())
        case HTTPException():
            return ProblemError(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
        case redis.RedisError() | OSError() if full := full_disk(error, settings):
            return ProblemError(503, "disk_full", f"{full}, and send this again")
        case redis.RedisError():
            return ProblemError(503, "redis_unavailable", f"{storage_trouble(error, settings)}; send this again")
        case OSError():
            return ProblemError(503, errno.errorcode.get(error.errno or 0, "io").lower(), f"{error}; send this again")
        case MemoryError():
            return ProblemError(
                503, "out_of_memory", "the server ran out of memory; send this again, or less at a time"
            )
    for kind, (status, code) in _STATUSES.items():
        if isinstance(error, kind):
            return ProblemError(status, code, str(error))
    logger.error("A request failed", exc_info=error)
    return ProblemError(500, "internal", "the server failed; its log has the traceback")


def install(app: FastAPI, settings: ServerSettings) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return translate(error, settings).response(request.scope["path"], dict(getattr(error, "headers", None) or {}))

    expected = (ProblemError, InputError, RequestValidationError, HTTPException, redis.RedisError, OSError, MemoryError)
    for kind in (*expected, *_STATUSES, Exception):
        app.add_exception_handler(kind, handle)
