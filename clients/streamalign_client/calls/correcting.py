"""Samples and classes: seeing and correcting them, and snapshots to go back to."""

import os
from collections.abc import Sequence
from typing import Unpack

from streamalign_client.answers import (
    ClassInfo,
    Samples,
    Snapshot,
    Standing,
    Update,
)
from streamalign_client.calls.base import Base, ChangeOptions
from streamalign_client.calls.values import (
    Label,
    Mark,
    as_texts,
    printable,
    segment,
)

_KNOWN_AT_ONCE = 10_000


class Correcting(Base):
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
        ids, texts, found = as_texts(sample_ids), as_texts(labels), []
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
        body = {"sample_ids": as_texts(sample_ids), "labels": as_texts(labels)}
        return await self._change("POST", "/samples/relabel", options, json=body)

    async def mark(
        self, sample_ids: Sequence[Label], marks: Sequence[Sequence[Mark]], **options: Unpack[ChangeOptions]
    ) -> Update:
        """Replace each sample's marks."""
        body = {"sample_ids": as_texts(sample_ids), "marks": marks}
        return await self._change("POST", "/samples/mark", options, json=body)

    async def erase(self, sample_ids: Sequence[Label], **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/samples/erase", options, json={"sample_ids": as_texts(sample_ids)})

    async def retract(self, version: int, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", f"/updates/{version:d}/retract", options)

    async def classes(self) -> list[ClassInfo]:
        found, offset = [], 0
        while offset is not None:
            page = await self._get("/classes", offset=offset, limit=10_000)
            found += [ClassInfo.model_validate(each) for each in page["classes"]]
            offset = page["next_offset"]
        return found

    async def rename(self, label: Label, to: Label, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/classes/rename", options, json={"label": label, "to": to})

    async def merge(self, label: Label, to: Label, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/classes/merge", options, json={"label": label, "to": to})

    async def delete(self, label: Label, **options: Unpack[ChangeOptions]) -> Update:
        return await self._change("POST", "/classes/delete", options, json={"label": label})

    async def unalias(self, label: Label, **options: Unpack[ChangeOptions]) -> Update:
        """Free an alias, so that it can name a class of its own."""
        return await self._change("POST", "/classes/unalias", options, json={"label": label})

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
        await self._download(f"{_snapshot_path(name)}/export", {"backup": backup}, path)


def _snapshot_path(name: str) -> str:
    return f"/snapshots/{segment(name)}"
