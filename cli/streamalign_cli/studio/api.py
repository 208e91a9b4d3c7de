"""One project of a Label Studio. Nothing is asked of any other address."""

import base64
import itertools
import json
from collections.abc import Generator, Iterator, Sequence
from typing import Any
from urllib.parse import urlencode

import httpx

from streamalign_client import ClientError, ReadError, UnreachableError
from streamalign_data import without_secrets

Task = dict[str, Any]
_PAGE = 100


class _Token(httpx.Auth):
    """A personal access token is traded for one that lasts minutes. A legacy token is sent as it is."""

    requires_response_body = True

    def __init__(self, token: str, refresh: httpx.URL) -> None:
        self._token, self._refresh, self._header = token, refresh, f"Token {token}"

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = self._header
        if (yield request).status_code == 401 and self._token.count(".") == 2:
            reply = yield httpx.Request("POST", self._refresh, json={"refresh": self._token})
            if reply.is_success:
                request.headers["Authorization"] = self._header = f"Bearer {reply.json()['access']}"
                yield request


class Project:
    def __init__(self, url: str, token: str, number: int) -> None:
        self.url, self.number = without_secrets(url).rstrip("/"), number
        if not url.startswith(("http://", "https://")):
            raise ClientError(f"the URL {self.url!r} must start with http:// or https://")
        self._base = httpx.URL(f"{self.url}/")
        self._http = httpx.Client(auth=_Token(token.strip(), self._base.join("api/token/refresh")), timeout=60)

    def close(self) -> None:
        self._http.close()

    def label_config(self) -> str:
        if not (response := self._get(f"api/projects/{self.number}/")):
            raise ClientError(f"{self.url} has no project {self.number}; its number is in the address of its page")
        return str(response.json()["label_config"])

    def tasks(self, numbers: Sequence[int]) -> dict[int, Task | None]:
        """None for one that the project does not have."""
        found: dict[int, Task | None] = dict.fromkeys(numbers)
        for start in range(0, len(numbers), _PAGE):
            chosen = {"selectedItems": {"all": False, "included": numbers[start : start + _PAGE]}}
            if (page := self._listed(query=json.dumps(chosen))) is None:
                raise ClientError(f"{self.url} no longer has the project {self.number}")
            found |= {task["id"]: task for task in page["tasks"]}
        return found

    def pages(self) -> Iterator[list[Task]]:
        count = 0
        for number in itertools.count(1):
            if not (page := self._listed(page=number)) or not page["tasks"]:
                return
            yield page["tasks"]
            if (count := count + len(page["tasks"])) >= page["total"]:  # a page too far is an error in its log
                return

    def _listed(self, **query: object) -> dict[str, Any] | None:
        """Asked in any other way than with `review`, Label Studio first asks this backend for predictions."""
        asked = urlencode({"project": self.number, "fields": "all", "review": 1, "page_size": _PAGE} | query)
        return dict(response.json()) if (response := self._get(f"api/tasks/?{asked}")) else None

    def image(self, address: str) -> bytes:
        try:
            if address.startswith("data:"):
                return base64.b64decode(address.partition(";base64,")[2], validate=True)
            url = self._base.join(address)
        except (ValueError, httpx.InvalidURL) as error:
            raise ReadError(f"its image has no valid address ({error})") from error
        if (url.scheme, url.netloc) != (self._base.scheme, self._base.netloc):
            raise ReadError(f"its image is not served by {self.url}, and no other address is asked")
        response = self._request(url)
        if not response.is_success:  # a redirect may lead anywhere
            raise ReadError(f"Label Studio answered {response.status_code} for its image")
        return response.content

    def _get(self, path: str) -> httpx.Response | None:
        response = self._request(self._base.join(path))
        if response.status_code != 404 and not response.is_success:
            raise ClientError(f"{self.url} answered {response.status_code} {response.reason_phrase}")
        return response if response.is_success else None

    def _request(self, url: httpx.URL) -> httpx.Response:
        try:
            response = self._http.get(url)
        except httpx.TransportError as error:
            raise UnreachableError(f"no answer from Label Studio at {self.url} ({type(error).__name__})") from None
        if response.status_code == 401:
            raise ClientError(f"{self.url} refuses the token; copy one from its Account & Settings page")
        if response.status_code == 429 or response.is_server_error:
            raise UnreachableError(f"{self.url} answered {response.status_code} {response.reason_phrase}")
        return response
