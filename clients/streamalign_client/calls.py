"""One method for each route."""

import contextlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import httpx

from streamalign_client.answers import (
    ClassInfo,
    Comparison,
    Count,
    Drift,
    Event,
    KeptPredictions,
    Model,
    ModelInfo,
    Predictions,
    RelearnPlan,
    ReviewGroup,
    Samples,
    Snapshot,
    Standing,
    Update,
)
from streamalign_client.errors import ServerError
from streamalign_client.transport import Transport
from streamalign_data import ClientError, ReadError

Image = bytes | str | os.PathLike[str]
Label = str | int
Crop = Sequence[float]  # left, top, right and bottom, in shares of the upright image
Mark = Mapping[str, Any]  # a box, polygon or mask, with an optional label
_KNOWN_AT_ONCE = 10_000
_RECONNECT_SECONDS = 0.2


class ChangeOptions(TypedDict, total=False):
    wait: bool  # return once the change is applied, and raise if it failed
    idempotency_key: str  # a random one by default, which covers this call's own retries


class Filter(TypedDict, total=False):
    verdict: str | None
    label: Label | None
    since: float | None  # Unix seconds
    until: float | None


class Calls:
    """`AsyncClient` awaits these, and `Client` runs each to its end."""

    def __init__(self, transport: Transport, model: str | None) -> None:
        self._transport, self._prefix = transport, "" if model is None else _model_path(model)
        self.url = transport.url  # without a password

    async def close(self) -> None:
        await self._transport.close()

    async def wait_until_ready(self, timeout: float = 300, on_wait: Callable[[str], None] = lambda _: None) -> None:
        """Wait for a server that is starting, telling `on_wait` each new reason. A closed port gets `retry_seconds`."""
        await self._transport.await_start(f"{self._prefix}/model", timeout, on_wait)

    async def learn(
        self,
        images: Sequence[Image],
        labels: Sequence[Label],
        sample_ids: Sequence[Label] | None = None,
        *,
        names: Sequence[str] | None = None,
        crops: Sequence[Crop | None] = (),
        marks: Sequence[Sequence[Mark] | None] = (),
        again: bool = False,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        """One update. When this returns, the batch is durable. `names` stand in for the file names.

        `again` also teaches a file that was erased, retracted or relabeled, and a known one once more.
        """
        fields = {"labels": _texts(labels)} | ({} if sample_ids is None else {"sample_ids": _texts(sample_ids)})
        files = await self._transport.on_disk(lambda: _files(images, names))
        fields |= _names(names) | _json_fields(crops=crops, marks=marks)
        return await self._change("POST", "/learn", options, {"again": True} if again else {}, files=files, data=fields)

    async def predict(
        self,
        images: Sequence[Image],
        *,
        top_k: int = 5,
        min_version: int = 0,
        keep: bool = False,
        explain: bool = False,
        examples: int = 0,
        features: bool = False,
        record: bool = True,
        names: Sequence[str] | None = None,
        crops: Sequence[Crop | None] = (),
    ) -> Predictions:
        """`explain` adds examples and heat maps. With `record=False`, drift and the traffic metrics see nothing."""
        query = {"top_k": top_k, "min_version": min_version, "keep": keep, "explain": explain, "record": record}
        query |= {"examples": examples, "features": features}
        files = await self._transport.on_disk(lambda: _files(images, names))
        headers = {"Idempotency-Key": uuid.uuid4().hex}  # so that a retry is not kept twice
        fields = _names(names) | _json_fields(crops=crops)
        response = await self._send("POST", "/predict", headers=headers, params=query, files=files, data=fields)
        return Predictions.model_validate_json(response.content)

    async def predictions(self, *, offset: int = 0, limit: int = 100, **wanted: Unpack[Filter]) -> KeptPredictions:
        """A page of the kept predictions, the newest first."""
        return KeptPredictions.model_validate(await self._get("/predictions", offset=offset, limit=limit, **wanted))

    async def export_predictions(self, path: str | os.PathLike[str], **wanted: Unpack[Filter]) -> None:
        """Write all that match as a CSV file that only its owner can read."""
        content = (await self._send("GET", "/predictions.csv", params=_given(wanted))).content
        await self._transport.on_disk(lambda: _write_privately(Path(path), content))

    async def prediction_image(self, id_: str) -> bytes:
        """The whole picture of a kept prediction, which is a PNG unless it came as a JPEG."""
        return (await self._send("GET", f"/review/{_segment(id_)}/image", params={"size": "full"})).content

    async def counts(self, since: float | None = None, until: float | None = None, step: int = 60) -> list[Count]:
        """Of all predictions, for each `step` of seconds. The last hour by default."""
        found = await self._get("/predictions/counts", since=since, until=until, step=step)
        return [Count.model_validate(each) for each in found["counts"]]

    async def events(self, after: str | None = None) -> AsyncGenerator[Event, None]:
        """Without end: those after this id, all for "0", or by default the new ones. A lost connection loses none."""
        while True:
            fields: dict[str, str] = {}
            lines = self._transport.lines(f"{self._prefix}/events", params=_given({"after": after}))
            async with contextlib.aclosing(lines):
                async for line in lines:
                    if line:
                        name, _, fields[name] = line.partition(": ")
                        continue
                    after = fields.get("id", after)
                    if "data" in fields:
                        yield Event(id=fields["id"], event=fields["event"], data=json.loads(fields["data"]))
                    fields = {}
            await self._transport.sleep(_RECONNECT_SECONDS)

    async def feedback(
        self,
        ids: Sequence[str],
        labels: Sequence[Label],
        *,
        marks: Sequence[Sequence[Mark] | None] = (),
        only_new: bool = False,
        again: bool = False,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        """Label images of kept predictions. `only_new` refuses to replace a label."""
        body: dict[str, Any] = {"ids": _texts(ids), "labels": _texts(labels)} | ({"only_new": True} if only_new else {})
        body |= {"marks": list(marks)} if any(each is not None for each in marks) else {}
        return await self._change("POST", "/feedback", options, {"again": True} if again else {}, json=body)

    async def review(self, limit: int = 20, *, offset: int = 0, images: int | None = None) -> list[ReviewGroup]:
        """Groups of held images. With `images`, so many groups of one: the images most worth a label."""
        found = await self._get("/review", limit=limit, offset=offset, images=images)
        return [ReviewGroup.model_validate(group) for group in found["groups"]]

    async def skip(self, ids: Sequence[str]) -> None:
        """Move held images to the end of the review."""
        await self._send("POST", "/review/skip", json={"ids": _texts(ids)})

    async def discard(self, ids: Sequence[str]) -> None:
        """Take held images out of the review."""
        await self._send("POST", "/review/discard", json={"ids": _texts(ids)})

    async def update(self, version: int) -> Update:
        return Update.model_validate(await self._get(f"/updates/{version:d}"))

    async def updates(self, status: str | None = None, limit: int = 100, *, before: int | None = None) -> list[Update]:
        """The latest first, or the latest below the version `before`."""
        found = await self._get("/updates", limit=limit, status=status or None, before=before)
        return [Update.model_validate(update) for update in found["updates"]]

    async def wait(self, version: int, timeout: float | None = None) -> Update:
        """The update's report, once it is applied or has failed."""
        started, delay = time.monotonic(), 0.02
        while (update := await self.update(version)).status == "queued":
            if timeout is not None and time.monotonic() - started > timeout:
                raise ClientError(f"version {version} is still queued after {timeout:g} s")
            await self._transport.sleep(delay := min(2 * delay, 0.5))
        return update

    async def retry(self, version: int, **options: Unpack[ChangeOptions]) -> Update:
        """Send a failed batch again."""
        return await self._change("POST", f"/updates/{version:d}/retry", options)

    async def retract(self, version: int, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", f"/updates/{version:d}/retract", options)

    async def samples(
        self,
        *,
        label: Label | None = None,
        version: int | None = None,
        suspect: bool = False,
        duplicates: bool = False,
        offset: int = 0,
        limit: int = 100,
    ) -> Samples:
        """A page of learned samples, the newest first; or with `suspect`, of likely wrong labels, the worst first."""
        return Samples.model_validate(
            await self._get(
                "/samples",
                label=label,
                version=version,
                suspect=suspect,
                duplicates=duplicates,
                offset=offset,
                limit=limit,
            )
        )

    async def sample_image(self, sample_id: Label, *, full: bool = False) -> bytes:
        """Its thumbnail as JPEG, or the `full` picture, which is a PNG unless it came as a JPEG."""
        query = {"id": printable(str(sample_id)), "size": "full" if full else "small"}
        return (await self._send("GET", "/samples/image", params=query)).content

    async def known(self, sample_ids: Sequence[Label], labels: Sequence[Label]) -> list[bool]:
        """Whether the model has each id under that label."""
        return [each.known and not each.withheld for each in await self.standing(sample_ids, labels)]

    async def standing(self, sample_ids: Sequence[Label], labels: Sequence[Label]) -> list[Standing]:
        ids, texts, found = _texts(sample_ids), _texts(labels), []
        for start in range(0, max(len(ids), len(texts)), _KNOWN_AT_ONCE):
            part = slice(start, start + _KNOWN_AT_ONCE)
            body = {"sample_ids": ids[part], "labels": texts[part]}
            columns = (await self._send("POST", "/samples/known", json=body)).json()
            rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
            found += [Standing.model_validate(row) for row in rows]
        return found

    async def relabel(
        self, sample_ids: Sequence[Label], labels: Sequence[Label], **options: Unpack[ChangeOptions]
    ) -> Update:
        body = {"sample_ids": _texts(sample_ids), "labels": _texts(labels)}
        return await self._change("POST", "/samples/relabel", options, json=body)

    async def mark(
        self, sample_ids: Sequence[Label], marks: Sequence[Sequence[Mark]], **options: Unpack[ChangeOptions]
    ) -> Update:
        """Replace each sample's marks."""
        body = {"sample_ids": _texts(sample_ids), "marks": marks}
        return await self._change("POST", "/samples/mark", options, json=body)

    async def erase(self, sample_ids: Sequence[Label], **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/samples/erase", options, json={"sample_ids": _texts(sample_ids)})

    async def add_classes(
        self,
        labels: Sequence[Label],
        descriptions: Sequence[str | None] | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        """Add classes that have no image yet, or give known ones their names. It needs the bundle `siglip`."""
        return await self._change(
            "POST", "/classes", options, json={"labels": _texts(labels), "descriptions": descriptions}
        )

    async def compare(
        self, bundles: Sequence[str] | None = None, image_sizes: Sequence[int] | None = None, images: int | None = None
    ) -> Comparison:
        """Start to try bundles and sizes on the kept images. `comparison` has the progress, and then the result."""
        body = _given({"bundles": bundles, "image_sizes": image_sizes, "images": images})
        return Comparison.model_validate_json((await self._send("POST", "/compare", json=body)).content)

    async def comparison(self) -> Comparison:
        return Comparison.model_validate(await self._get("/compare"))

    async def stop_comparing(self) -> None:
        await self._send("DELETE", "/compare")

    async def rename(self, label: Label, to: Label, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/classes/rename", options, json={"label": label, "to": to})

    async def merge(self, label: Label, to: Label, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/classes/merge", options, json={"label": label, "to": to})

    async def delete(self, label: Label, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/classes/delete", options, json={"label": label})

    async def unalias(self, label: Label, **options: Unpack[ChangeOptions]) -> Update:
        """Free an alias, so that it can name a class of its own."""
        return await self._change("POST", "/classes/unalias", options, json={"label": label})

    async def change_settings(
        self,
        *,
        class_prior: str | None = None,
        unknown_rate: float | None = None,
        target_precision: float | None = None,
        false_reject_rate: float | None = None,
        keep: str | None = None,
        min_defect_area: float | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        settings = {"class_prior": class_prior, "unknown_rate": unknown_rate, "false_reject_rate": false_reject_rate}
        settings |= {"target_precision": target_precision, "min_defect_area": min_defect_area}
        return await self._change("PATCH", "/settings", options, json=_given(settings | {"keep": keep}))

    async def relearn(
        self, learning: Mapping[str, Any], *, allow_gaps: bool = False, **options: Unpack[ChangeOptions]
    ) -> Update:
        """Start to learn the kept images again under these settings. `model().relearning` has the progress."""
        body = {"learning": dict(learning), "allow_gaps": allow_gaps}
        return await self._change("POST", "/relearn", options, json=body)

    async def plan_relearn(self, learning: Mapping[str, Any]) -> RelearnPlan:
        """What `relearn` would lead to, and which classes lack images."""
        response = await self._send("POST", "/relearn/plan", json={"learning": dict(learning)})
        return RelearnPlan.model_validate_json(response.content)

    async def cancel_relearn(self, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("DELETE", "/relearn", options)

    async def reset_adapter(self, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/adapter/reset", options)

    async def snapshot(self, name: str, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/snapshots", options, json={"name": name})

    async def snapshots(self) -> list[Snapshot]:
        return [Snapshot.model_validate(snapshot) for snapshot in (await self._get("/snapshots"))["snapshots"]]

    async def restore(self, name: str, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", f"{_snapshot_path(name)}/restore", options)

    async def delete_snapshot(self, name: str, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("DELETE", _snapshot_path(name), options)

    async def export(self, name: str, path: str | os.PathLike[str], *, backup: bool = False) -> None:
        """Write a snapshot as one file that only its owner can read. Pictures can be recovered from a `backup`."""
        content = (await self._send("GET", f"{_snapshot_path(name)}/export", params={"backup": backup})).content
        await self._transport.on_disk(lambda: _write_privately(Path(path), content))

    async def model(self) -> Model:
        return Model.model_validate(await self._get("/model"))

    async def classes(self) -> list[ClassInfo]:
        found, offset = [], 0
        while offset is not None:
            page = await self._get("/classes", offset=offset, limit=10_000)
            found += [ClassInfo.model_validate(each) for each in page["classes"]]
            offset = page["next_offset"]
        return found

    async def drift(self) -> Drift:
        return Drift.model_validate(await self._get("/drift"))

    async def models(self) -> list[ModelInfo]:
        """Every model of the server, whichever this client talks to."""
        return [
            ModelInfo.model_validate(each) for each in (await self._transport.send("GET", "/models")).json()["models"]
        ]

    async def create_model(self, name: str, learning: Mapping[str, Any] | None = None) -> ModelInfo:
        """`learning` is the `[learning]` table."""
        body, headers = {"name": name, "learning": dict(learning or {})}, {"Idempotency-Key": uuid.uuid4().hex}
        return ModelInfo.model_validate(
            (await self._transport.send("POST", "/models", json=body, headers=headers)).json()
        )

    async def delete_model(self, name: str) -> None:
        """With all that it learned, and its snapshots."""
        await self._transport.send("DELETE", _model_path(name))

    async def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return await self._transport.send(method, self._prefix + path, **options)

    async def _get(self, path: str, **query: object) -> Any:
        return (await self._send("GET", path, params=_given(query))).json()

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


def _given(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _names(names: Sequence[str] | None) -> dict[str, list[str]]:
    """As a field, since a part's header cannot carry every name whole."""
    return {} if names is None else {"names": [*map(printable, _texts(names))]}


def _json_fields(**fields: Sequence[object]) -> dict[str, list[str]]:
    """Those in which any image has a value."""
    return {
        name: [json.dumps(list(values))] for name, values in fields.items() if any(each is not None for each in values)
    }


def _model_path(name: str) -> str:
    if not name or "/" in name:  # servers decode %2F before they route, so it would reach another route
        raise ClientError(f"{name!r} cannot name a model; use letters, digits, '.', '_' and '-'")
    return f"/models/{_segment(name)}"


def _snapshot_path(name: str) -> str:
    return f"/snapshots/{_segment(name)}"


def _segment(name: str) -> str:
    return quote(printable(name), safe="").replace(".", "%2E")


def _texts(values: Sequence[Label | None]) -> list[str]:
    if isinstance(values, str):
        raise ClientError(f"give a list, even for one: [{values!r}]")
    # None and NaN are how a table says "no label". They go as blank, which the server names.
    return ["" if value is None or value != value else str(value) for value in values]


def _files(images: Sequence[Image], names: Sequence[str] | None) -> list[tuple[str, tuple[str, bytes]]]:
    if isinstance(images, str | bytes | os.PathLike) or not images:
        raise ClientError("give a list of one or more images")
    given = [""] * len(images) if names is None else _texts(names)
    if len(given) != len(images):
        raise ClientError(f"there are {len(images)} images and {len(given)} names; give one for each image")
    try:
        parts = [
            ("bytes", each) if isinstance(each, bytes) else (Path(each).name, Path(each).read_bytes())
            for each in images
        ]
    except OSError as error:
        raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error
    return [("images", (printable(name or own), content)) for name, (own, content) in zip(given, parts, strict=True)]


def printable(name: str) -> str:
    """A file name as valid text, whatever bytes it has on disk."""
    return os.fsencode(name).decode(errors="replace")
