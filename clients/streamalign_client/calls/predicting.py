"""Predictions, their record, and events."""

import contextlib
import json
import os
import uuid
from collections.abc import AsyncGenerator, Sequence
from typing import TypedDict, Unpack

from streamalign_client.answers import (
    Count,
    Event,
    KeptPredictions,
    Predictions,
)
from streamalign_client.calls.base import Base
from streamalign_client.calls.values import (
    Crop,
    Image,
    Label,
    file_parts,
    json_fields,
    name_fields,
    segment,
    without_none,
)

_RECONNECT_SECONDS = 0.2


class Filter(TypedDict, total=False):
    verdict: str | None
    label: Label | None
    since: float | None  # Unix seconds
    until: float | None


class Predicting(Base):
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
        files = await self._transport.on_disk(lambda: file_parts(images, names))
        headers = {"Idempotency-Key": uuid.uuid4().hex}  # so that a retry is not kept twice
        fields = name_fields(names) | json_fields(crops=crops)
        response = await self._send("POST", "/predict", headers=headers, params=query, files=files, data=fields)
        return Predictions.model_validate_json(response.content)

    async def predictions(self, *, offset: int = 0, limit: int = 100, **wanted: Unpack[Filter]) -> KeptPredictions:
        """A page of the kept predictions, the newest first."""
        return KeptPredictions.model_validate(await self._get("/predictions", offset=offset, limit=limit, **wanted))

    async def export_predictions(self, path: str | os.PathLike[str], **wanted: Unpack[Filter]) -> None:
        """Write all that match as a CSV file that only its owner can read."""
        await self._download("/predictions.csv", without_none(wanted), path)

    async def prediction_image(self, id_: str) -> bytes:
        """The whole picture of a kept prediction, which is a PNG unless it came as a JPEG."""
        return (await self._send("GET", f"/review/{segment(id_)}/image", params={"size": "full"})).content

    async def counts(self, since: float | None = None, until: float | None = None, step: int = 60) -> list[Count]:
        """Of all predictions, for each `step` of seconds. The last hour by default."""
        found = await self._get("/predictions/counts", since=since, until=until, step=step)
        return [Count.model_validate(each) for each in found["counts"]]

    async def events(self, after: str | None = None) -> AsyncGenerator[Event, None]:
        """Without end: those after this id, all for "0", or by default the new ones. A lost connection loses none."""
        while True:
            fields: dict[str, str] = {}
            lines = self._transport.lines(f"{self._prefix}/events", params=without_none({"after": after}))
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
