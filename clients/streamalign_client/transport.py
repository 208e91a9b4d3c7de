"""HTTP with retries. A retry is safe because every change carries an idempotency key."""

import logging
import random
import time
from typing import Any

import httpx

from streamalign_client.answers import ItemError
from streamalign_client.errors import ClientError, ServerError, UnreachableError

logger = logging.getLogger("streamalign_client")

_PASSING = (429, 502, 503, 504)
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 5.0


class Transport:
    def __init__(self, url: str, key: str | None, timeout: float, retry_seconds: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise ClientError(f"the URL {url!r} must start with http:// or https://")
        try:
            headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
            self.http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=5))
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
                failure = UnreachableError(
                    f"no answer from {self._url} ({error}); is `streamalign serve` running there?"
                )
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


def _refusal(response: httpx.Response) -> ServerError:
    if response.headers.get("content-type") != "application/problem+json":  # from a proxy, or another program
        return ServerError(
            f"{response.url} answered {response.status_code} {response.reason_phrase}", response.status_code
        )
    problem = response.json()
    errors = [ItemError.model_validate(error) for error in problem["errors"]]
    return ServerError(problem["detail"], response.status_code, problem["code"], errors, problem.get("version"))
