"""HTTP with retries. A retry is safe because every change carries an idempotency key."""

import asyncio
import contextlib
import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar

import httpx
import tenacity

from streamalign_client.answers import ItemError
from streamalign_client.errors import ServerError, UnreachableError
from streamalign_data import ClientError

logger = logging.getLogger("streamalign_client")
T = TypeVar("T")

_PASSING = (429, 502, 503, 504)
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=5) + tenacity.wait_random(0, 0.05)
_CONNECT_SECONDS = 5
_STREAM_SECONDS = 30  # a server that streams says something every 10
_SILENT_SECONDS, _POLL_SECONDS = 5, 0.25


class Transport(ABC):
    """Written once, as coroutines. A subclass says how to wait."""

    def __init__(self, url: str, key: str | None, timeout: float, retry_seconds: float) -> None:
        self.url, self._retry_seconds = re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL), retry_seconds
        if not url.startswith(("http://", "https://")):
            raise ClientError(f"the URL {self.url!r} must start with http:// or https://")
        if re.search(r"[/?#].*@", url.partition("://")[2]):  # the host would be taken from the user's name
            raise ClientError(f"the password for {self.url} has /, ? or #; write them as %2F, %3F and %23")
        try:
            self._open(
                base_url=url,
                headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ClientError(f"the URL or the key is not valid: {error}") from error

    @abstractmethod
    def _open(self, **settings: Any) -> None: ...

    @abstractmethod
    async def _request(self, method: str, path: str, stream: bool = False, **options: Any) -> httpx.Response: ...

    @abstractmethod
    def _lines(self, response: httpx.Response) -> AsyncGenerator[str, None]: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def on_disk(self, work: Callable[[], T]) -> T: ...

    async def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_passes),
            wait=_pause,
            stop=tenacity.stop_before_delay(self._retry_seconds),
            sleep=self.sleep,
            before_sleep=tenacity.before_sleep_log(logger, logging.DEBUG),
            reraise=True,
        )
        return await retrying(self._send_once, method, path, **options)

    async def lines(self, path: str, **options: Any) -> AsyncGenerator[str, None]:
        """Of an answer as it comes, until it ends or the connection is lost."""
        timeout = httpx.Timeout(_STREAM_SECONDS, connect=_CONNECT_SECONDS)
        response = await self.send("GET", path, stream=True, timeout=timeout, **options)
        async with contextlib.aclosing(self._lines(response)) as lines:
            with contextlib.suppress(httpx.TransportError):
                async for line in lines:
                    yield line

    async def await_start(self, path: str, timeout: float, on_wait: Callable[[str], None]) -> None:
        """A server that is starting takes a connection and is silent, and then answers 503 while it replays its log."""
        heard, said = time.monotonic(), ""
        deadline = heard + timeout
        while True:
            patience = max(deadline - time.monotonic() if said else 0, _SILENT_SECONDS)
            try:
                await self._send_once("GET", path, timeout=httpx.Timeout(patience, connect=_CONNECT_SECONDS))
                return
            except (ServerError, UnreachableError) as error:
                if isinstance(error, ServerError) and error.status != 503:
                    return
                if isinstance(error, ServerError) or isinstance(error.__cause__, httpx.ReadTimeout):
                    heard, reason = time.monotonic(), str(error) if not error.__cause__ else "it has not answered yet"
                    if reason != said:
                        on_wait(said := reason)
                if time.monotonic() > min(deadline, heard + max(self._retry_seconds, _POLL_SECONDS)):
                    raise
            await self.sleep(_POLL_SECONDS)

    async def _send_once(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = await self._request(method, path, **options)
        except httpx.LocalProtocolError:
            raise ClientError("a key holds characters that a header cannot carry") from None  # its cause shows the key
        except httpx.TransportError as error:
            message = f"no answer from {self.url} ({error}); is `streamalign serve` running there?"
            raise UnreachableError(message) from error
        if response.is_closed:  # its stream points back at it, which would keep the images that were sent in memory
            response.stream = httpx.ByteStream(response.content)
        if not response.is_success:
            raise _refusal(response)
        return response


class Blocking(Transport):
    """Its coroutines block and never suspend, so they need no event loop."""

    def _open(self, **settings: Any) -> None:
        self._http = httpx.Client(**settings)

    async def _request(self, method: str, path: str, stream: bool = False, **options: Any) -> httpx.Response:
        response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
        if not response.is_success:
            response.read()
        return response

    async def _lines(self, response: httpx.Response) -> AsyncGenerator[str, None]:
        with contextlib.closing(response):
            for line in response.iter_lines():
                yield line

    async def close(self) -> None:
        self._http.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def on_disk(self, work: Callable[[], T]) -> T:
        return work()


class Asyncio(Transport):
    def _open(self, **settings: Any) -> None:
        self._http = httpx.AsyncClient(**settings)

    async def _request(self, method: str, path: str, stream: bool = False, **options: Any) -> httpx.Response:
        response = await self._http.send(self._http.build_request(method, path, **options), stream=stream)
        if not response.is_success:
            await response.aread()
        return response

    async def _lines(self, response: httpx.Response) -> AsyncGenerator[str, None]:
        async with contextlib.aclosing(response):
            async for line in response.aiter_lines():
                yield line

    async def close(self) -> None:
        await self._http.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def on_disk(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


def _passes(error: BaseException) -> bool:
    return isinstance(error, UnreachableError) or (isinstance(error, ServerError) and error.status in _PASSING)


def _pause(state: tenacity.RetryCallState) -> float:
    asked: float = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
    return asked + _BACKOFF(state)


def _refusal(response: httpx.Response) -> ServerError:
    if response.headers.get("content-type") == "application/problem+json":
        problem = response.json()
        errors = [ItemError.model_validate(error) for error in problem["errors"]]
        refusal = ServerError(problem["detail"], response.status_code, problem["code"], errors, problem.get("version"))
    else:  # from a proxy, or another program
        url = response.url.copy_with(userinfo=b"")
        refusal = ServerError(f"{url} answered {response.status_code} {response.reason_phrase}", response.status_code)
    if (asked := response.headers.get("Retry-After", "")).isdecimal():
        refusal.retry_after = int(asked)
    return refusal
