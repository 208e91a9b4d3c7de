"""What all calls share: sending, and following a change to its end."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import httpx

from streamalign_client.answers import (
    Update,
)
from streamalign_client.calls.values import model_path, without_none
from streamalign_client.errors import ServerError
from streamalign_client.transport import Transport
from streamalign_data import ClientError


class ChangeOptions(TypedDict, total=False):
    wait: bool  # return once the change is applied, and raise if it failed
    idempotency_key: str  # a random one by default, which covers this call's own retries


class Base:
    def __init__(self, transport: Transport, model: str | None) -> None:
        self._transport, self._prefix = transport, "" if model is None else model_path(model)
        self.url = transport.url  # without a password

    async def close(self) -> None:
        await self._transport.close()

    async def wait_until_ready(self, timeout: float = 300, on_wait: Callable[[str], None] = lambda _: None) -> None:
        """Wait for a server that is starting, telling `on_wait` each new reason. A closed port gets `retry_seconds`."""
        await self._transport.await_start(f"{self._prefix}/model", timeout, on_wait)

    async def update(self, version: int) -> Update:
        return Update.model_validate(await self._get(f"/updates/{version:d}"))

    async def wait(self, version: int, timeout: float | None = None) -> Update:
        """The update's report, once it is applied or has failed."""
        started, delay = time.monotonic(), 0.02
        while (update := await self.update(version)).status == "queued":
            if timeout is not None and time.monotonic() - started > timeout:
                raise ClientError(f"version {version} is still queued after {timeout:g} s")
            await self._transport.sleep(delay := min(2 * delay, 0.5))
        return update

    async def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return await self._transport.send(method, self._prefix + path, **options)

    async def _get(self, path: str, **query: object) -> Any:
        return (await self._send("GET", path, params=without_none(query))).json()

    async def _download(self, path: str, query: Mapping[str, object], target: str | os.PathLike[str]) -> None:
        content = (await self._send("GET", path, params=query)).content
        await self._transport.on_disk(lambda: _write_privately(Path(target), content))

    async def _change(
        self, method: str, path: str, options: ChangeOptions, query: Mapping[str, Any] = {}, **body: Any
    ) -> Update:
        if unknown := options.keys() - ChangeOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        key, wait = options.get("idempotency_key") or uuid.uuid4().hex, options.get("wait", False)
        headers = {"Idempotency-Key": key.encode()}
        response = await self._send(method, path, params={"wait": wait, **query}, headers=headers, **body)
        update = Update.model_validate_json(response.content)
        if wait and update.status == "queued":
            update = (await self.wait(update.version)).model_copy(update={"duplicate": update.duplicate})
        if wait and update.status == "failed":
            raise ServerError(
                f"version {update.version} failed: {update.error}", 409, "update_failed", (), update.version
            )
        return update


def _write_privately(path: Path, content: bytes) -> None:
    """The file appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder, "export")
        partial.touch(0o600)
        partial.write_bytes(content)
        partial.replace(path)
