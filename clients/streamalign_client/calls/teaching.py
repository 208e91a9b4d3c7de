"""Labels in, by upload or from review, and what became of them."""

from collections.abc import Sequence
from typing import Any, Unpack

from streamalign_client.answers import (
    ReviewGroup,
    Update,
)
from streamalign_client.calls.base import Base, ChangeOptions
from streamalign_client.calls.values import Crop, Image, Label, Mark, as_texts, file_parts, json_fields, name_fields


class Teaching(Base):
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
        fields = {"labels": as_texts(labels)} | ({} if sample_ids is None else {"sample_ids": as_texts(sample_ids)})
        files = await self._transport.on_disk(lambda: file_parts(images, names))
        fields |= name_fields(names) | json_fields(crops=crops, marks=marks)
        return await self._change("POST", "/learn", options, {"again": True} if again else {}, files=files, data=fields)

    async def add_classes(
        self,
        labels: Sequence[Label],
        descriptions: Sequence[str | None] | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Update:
        """Add classes that have no image yet, or give known ones their names. It needs the bundle `siglip`."""
        return await self._change(
            "POST", "/classes", options, json={"labels": as_texts(labels), "descriptions": descriptions}
        )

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
        body: dict[str, Any] = {"ids": as_texts(ids), "labels": as_texts(labels)}
        body |= {"only_new": True} if only_new else {}
        body |= {"marks": list(marks)} if any(each is not None for each in marks) else {}
        return await self._change("POST", "/feedback", options, {"again": True} if again else {}, json=body)

    async def review(self, limit: int = 20, *, offset: int = 0, images: int | None = None) -> list[ReviewGroup]:
        """Groups of held images. With `images`, so many groups of one: the images most worth a label."""
        found = await self._get("/review", limit=limit, offset=offset, images=images)
        return [ReviewGroup.model_validate(group) for group in found["groups"]]

    async def skip(self, ids: Sequence[str]) -> None:
        """Move held images to the end of the review."""
        await self._send("POST", "/review/skip", json={"ids": as_texts(ids)})

    async def discard(self, ids: Sequence[str]) -> None:
        """Take held images out of the review."""
        await self._send("POST", "/review/discard", json={"ids": as_texts(ids)})

    async def updates(self, status: str | None = None, limit: int = 100, *, before: int | None = None) -> list[Update]:
        """The latest first, or the latest below the version `before`."""
        found = await self._get("/updates", limit=limit, status=status or None, before=before)
        return [Update.model_validate(update) for update in found["updates"]]

    async def retry(self, version: int, **options: Unpack[ChangeOptions]) -> Update:
        """Send a failed batch again."""
        return await self._change("POST", f"/updates/{version:d}/retry", options)
