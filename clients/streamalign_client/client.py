"""One method for each route."""

import os
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import quote

from streamalign_client.answers import ClassInfo, Drift, Model, Predictions, ReviewGroup, Snapshot, Update
from streamalign_client.errors import ClientError, ReadError, ServerError
from streamalign_client.transport import Transport

DEFAULT_URL = "http://127.0.0.1:8000"
Image = bytes | str | os.PathLike[str]
Label = str | int


class ChangeOptions(TypedDict, total=False):
    wait: bool  # return once the change is applied, and raise if it failed
    idempotency_key: str  # a random one by default, which covers this call's own retries


class Client:
    """Images are paths or file contents. Lost connections, 429 and 503 are retried for `retry_seconds`."""

    def __init__(
        self, url: str = DEFAULT_URL, *, key: str | None = None, timeout: float = 120, retry_seconds: float = 120
    ) -> None:
        self._transport = Transport(url, key, timeout, retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.http.close()

    def learn(
        self,
        images: Sequence[Image],
        labels: Sequence[Label],
        sample_ids: Sequence[Label] | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        """One update. When this returns, the batch is durable."""
        fields = {"labels": _texts(labels)} | ({} if sample_ids is None else {"sample_ids": _texts(sample_ids)})
        return self._change("POST", "/learn", options, files=_files(images), data=fields)

    def predict(
        self, images: Sequence[Image], *, top_k: int = 5, min_version: int = 0, keep: bool = False
    ) -> Predictions:
        query = {"top_k": top_k, "min_version": min_version, "keep": keep}
        response = self._transport.send("POST", "/predict", params=query, files=_files(images))
        return Predictions.model_validate_json(response.content)

    def feedback(self, ids: Sequence[str], labels: Sequence[Label], **options: Unpack[ChangeOptions]) -> Update:
        """Label images that `predict(keep=True)` left on the server."""
        return self._change("POST", "/feedback", options, json={"ids": _texts(ids), "labels": _texts(labels)})

    def review(self, limit: int = 20) -> list[ReviewGroup]:
        return [ReviewGroup.model_validate(group) for group in self._get("/review", limit=limit)["groups"]]

    def update(self, version: int) -> Update:
        return Update.model_validate(self._get(f"/updates/{version:d}"))

    def updates(self, status: str | None = None, limit: int = 100) -> list[Update]:
        """The latest first."""
        found = self._get("/updates", limit=limit, **({"status": status} if status else {}))
        return [Update.model_validate(update) for update in found["updates"]]

    def wait(self, version: int, timeout: float | None = None) -> Update:
        """The update's report, once it is applied or has failed."""
        started, delay = time.monotonic(), 0.02
        while (update := self.update(version)).status == "queued":
            if timeout is not None and time.monotonic() - started > timeout:
                raise ClientError(f"version {version} is still queued after {timeout:g} s")
            time.sleep(delay := min(2 * delay, 0.5))
        return update

    def retry(self, version: int, **options: Unpack[ChangeOptions]) -> Update:
        """Send a failed batch again."""
        return self._change("POST", f"/updates/{version:d}/retry", options)

    def retract(self, version: int, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", f"/updates/{version:d}/retract", options)

    def erase(self, sample_ids: Sequence[Label], **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", "/samples/erase", options, json={"sample_ids": _texts(sample_ids)})

    def rename(self, label: Label, to: Label, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", "/classes/rename", options, json={"label": label, "to": to})

    def merge(self, label: Label, to: Label, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", "/classes/merge", options, json={"label": label, "to": to})

    def delete(self, label: Label, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", "/classes/delete", options, json={"label": label})

    def reset_adapter(self, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", "/adapter/reset", options)

    def snapshot(self, name: str, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", "/snapshots", options, json={"name": name})

    def snapshots(self) -> list[Snapshot]:
        return [Snapshot.model_validate(snapshot) for snapshot in self._get("/snapshots")["snapshots"]]

    def restore(self, name: str, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("POST", f"{_snapshot_path(name)}/restore", options)

    def delete_snapshot(self, name: str, **options: Unpack[ChangeOptions]) -> Update:
        return self._change("DELETE", _snapshot_path(name), options)

    def export(self, name: str, path: str | os.PathLike[str]) -> None:
        """Write a snapshot as one portable file."""
        content = self._transport.send("GET", f"{_snapshot_path(name)}/export").content
        partial = Path(f"{os.fspath(path)}.partial")
        partial.write_bytes(content)
        partial.replace(path)

    def model(self) -> Model:
        return Model.model_validate(self._get("/model"))

    def classes(self) -> list[ClassInfo]:
        found, offset = [], 0
        while offset is not None:
            page = self._get("/classes", offset=offset, limit=10_000)
            found += [ClassInfo.model_validate(each) for each in page["classes"]]
            offset = page["next_offset"]
        return found

    def drift(self) -> Drift:
        return Drift.model_validate(self._get("/drift"))

    def _get(self, path: str, **query: object) -> Any:
        return self._transport.send("GET", path, params=query).json()

    def _change(self, method: str, path: str, options: ChangeOptions, **body: Any) -> Update:
        if unknown := options.keys() - ChangeOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        key, wait = options.get("idempotency_key") or uuid.uuid4().hex, options.get("wait", False)
        headers = {"Idempotency-Key": key.encode()}
        response = self._transport.send(method, path, params={"wait": wait}, headers=headers, **body)
        update = Update.model_validate_json(response.content)
        if wait and update.status == "queued":
            update = self.wait(update.version).model_copy(update={"duplicate": update.duplicate})
        if wait and update.status == "failed":
            raise ServerError(
                f"version {update.version} failed: {update.error}", 409, "update_failed", (), update.version
            )
        return update


def _snapshot_path(name: str) -> str:
    return f"/snapshots/{quote(name, safe='').replace('.', '%2E')}"


def _texts(values: Sequence[Label | None]) -> list[str]:
    if isinstance(values, str):
        raise ClientError(f"give a list, even for one: [{values!r}]")
    # None and NaN are how a table says "no label". They go as blank, which the server names.
    return ["" if value is None or value != value else str(value) for value in values]


def _files(images: Sequence[Image]) -> list[tuple[str, tuple[str, bytes]]]:
    if isinstance(images, str | bytes | os.PathLike) or not images:
        raise ClientError("give a list of one or more images")
    try:
        return [
            (
                "images",
                ("bytes", image)
                if isinstance(image, bytes)
                else (printable(Path(image).name), Path(image).read_bytes()),
            )
            for image in images
        ]
    except OSError as error:
        raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error


def printable(name: str) -> str:
    """A file name as valid text, whatever bytes it has on disk."""
    return os.fsencode(name).decode(errors="replace")
