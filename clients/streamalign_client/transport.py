"""HTTP with retries. A retry is safe because every change carries an idempotency key."""

import logging
import random
import time
from collections.abc import Callable
from typing import Any

import httpx

from streamalign_client.answers import ItemError
from streamalign_client.errors import ClientError, ServerError, UnreachableError

logger = logging.getLogger("streamalign_client")

_PASSING = (429, 502, 503, 504)
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 5.0
_CONNECT_SECONDS = 5
_SILENT_SECONDS, _POLL_SECONDS = 5, 0.25


class Transport:
    def __init__(self, url: str, key: str | None, timeout: float, retry_seconds: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise ClientError(f"the URL {url!r} must start with http:// or https://")
        try:
            headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
            self.http = httpx.Client(
                base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS)
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ClientError(f"the URL or the key is not valid: {error}") from error
        self._url, self.retry_seconds = url, retry_seconds

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        deadline, delay = time.monotonic() + self.retry_seconds, _FIRST_DELAY
        while True:
            failure: ClientError
            pause = delay
            try:
                response = self.http.request(method, path, **options)
            except httpx.LocalProtocolError as error:
                raise ClientError("a key holds characters that a header cannot carry") from error
            except httpx.TransportError as error:
                failure = self._unreachable(error)
            else:
                if response.is_success:
                    return response
                failure = _refusal(response)
                if response.status_code not in _PASSING:
                    raise failure
                asked = response.headers.get("Retry-After", "")
                pause = max(delay, int(asked) if asked.isdecimal() else 0)
            if time.monotonic() + pause > deadline:
                raise failure
            logger.debug("Trying again in %.1f s: %s", pause, failure)
            time.sleep(pause * random.uniform(1, 1.25))
            delay = min(2 * delay, _LONGEST_DELAY)

    def await_start(self, path: str, timeout: float, on_wait: Callable[[str], None]) -> None:
        """A server that is starting takes a connection and is silent, and then answers 503 while it replays its log."""
        heard, said = time.monotonic(), ""
        deadline = heard + timeout
        while True:
            failure: ClientError
            patience = max(deadline - time.monotonic() if said else 0, _SILENT_SECONDS)
            try:
                response = self.http.get(path, timeout=httpx.Timeout(patience, connect=_CONNECT_SECONDS))
            except httpx.LocalProtocolError:
                return  # `send` explains it
            except httpx.ReadTimeout as error:
                failure, reason, heard = self._unreachable(error), "it has not answered yet", time.monotonic()
            except httpx.TransportError as error:
                failure, reason = self._unreachable(error), said
                if time.monotonic() > heard + self.retry_seconds:
                    raise failure from error
            else:
                if response.status_code != 503:
                    return
                failure = _refusal(response)
                reason, heard = str(failure), time.monotonic()
            if time.monotonic() > deadline:
                raise failure
            if reason != said:
                on_wait(said := reason)
            time.sleep(_POLL_SECONDS)

    def _unreachable(self, error: Exception) -> UnreachableError:
        return UnreachableError(f"no answer from {self._url} ({error}); is `streamalign serve` running there?")


def _refusal(response: httpx.Response) -> ServerError:
    if response.headers.get("content-type") != "application/problem+json":  # from a proxy, or another program
        return ServerError(
            f"{response.url} answered {response.status_code} {response.reason_phrase}", response.status_code
        )
    problem = response.json()
    errors = [ItemError.model_validate(error) for error in problem["errors"]]
    detail = problem["detail"]
    if detail == "Not Found":
        detail = f"the server has no route {response.url.path}; it may be older than this client"
    return ServerError(detail, response.status_code, problem["code"], errors, problem.get("version"))
