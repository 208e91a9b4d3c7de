"""A batch goes into the image store, and an entry that names its images into the log."""

import base64
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamalign.memory.sources import KeptImage
from streamalign_server.messages import Batch, ChangeOptions
from streamalign_server.models.calls.base import threaded
from streamalign_server.models.calls.change import Answer, Changing
from streamalign_server.problems import ProblemError
from streamalign_server.schemas.updates import FailedBatch
from streamalign_server.store.entries import Learn
from streamalign_server.store.log import queue_full
from streamalign_server.store.tickets import Ticket


class Learning(Changing):
    async def learn(self, batch: Batch, options: ChangeOptions) -> Answer:
        """Pixels under another framing than the model has by then are simply decoded again."""
        sent, framing, writer = batch.images, self.model.engine.framing, self.model.writer
        extras = [batch.crops, batch.again] if any(batch.crops) or batch.again else []
        ticket = self._ticket(
            options, "learn", batch.labels, batch.sample_ids, batch.digests, *extras, *batch.marks or ()
        )
        if repeat := await self._repeat(options, ticket):
            return repeat
        warnings = self._check_classes(batch.labels)
        images = [*map(KeptImage, batch.digests, map(len, sent.files), ["file"] * len(sent.files), batch.crops)]
        entry = self._entry(
            images, batch.labels, batch.sample_ids, sent.names, again=batch.again, marks=self._checked(batch.marks)
        )
        if writer and sent.framing == framing:
            writer.reader.offer(images, framing, sent.pixels)
        try:
            version, duplicate = await self._append(entry, dict(zip(batch.digests, sent.files, strict=True)), ticket)
        except Exception:
            if writer:
                writer.reader.withdraw(images, framing)
            raise
        self.service.metrics.batch_size.labels("learn").observe(len(images))
        sent.files.clear()  # they need not wait with the request
        return await self._answer(options, version, duplicate, entry, warnings)

    async def retry(self, version: int, options: ChangeOptions) -> Answer:
        if repeat := await self._repeat(options, ticket := Ticket.of(f"\0retry {version}")):
            return repeat
        entry, files = await threaded(self._failed)(version)
        entry = replace(entry, max_classes=self.settings.max_classes)
        return await self._answer(options, *await self._append(entry, files, ticket), entry)

    @threaded
    def failed_batch(self, version: int) -> FailedBatch:
        entry, files = self._failed(version)
        return FailedBatch(
            images=[base64.b64encode(files[each.digest]).decode() for each in entry.images],
            labels=list(entry.labels),
            sample_ids=list(entry.sample_ids or ()) or None,
            crops=[each.crop for each in entry.images],
            marks=[json.loads(each or "null") for each in entry.marks] if entry.marks else None,
        )

    def _entry(
        self,
        images: Sequence[KeptImage],
        labels: Sequence[str],
        ids: Sequence[str] | None,
        names: Sequence[str],
        **others: Any,
    ) -> Learn:
        settings = self.settings
        return Learn(
            None,
            labels,
            ids,
            settings.max_classes,
            names,
            time.time(),
            files=[each.file for each in images],
            snapshot_every=settings.snapshot_every,
            snapshots_kept=settings.periodic_snapshots_kept,
            images=tuple(images),
            **others,
        )

    @threaded
    def _append(self, entry: Learn, files: Mapping[str, bytes], ticket: Ticket | None) -> tuple[int, bool]:
        queued, limit = self.log.position().queued_bytes, self.settings.max_queued_bytes
        if queued and queued + sum(map(len, files.values())) > limit:  # the append would refuse it
            raise queue_full(limit)
        self.store.require_room(sum(map(len, files.values())))
        with self.store.images.adding(files) as claim:
            return self.log.append(entry, ticket, limit, claim)

    def _failed(self, version: int) -> tuple[Learn, dict[str, bytes]]:
        if not (found := self.log.failed_batches().get(version)):
            detail = (
                f"version {version} is not among the last {self.settings.failed_kept} failed batches, or was erased"
            )
            raise ProblemError(404, "no_failed_batch", detail)
        entry, files = found.with_files(bool(self.store.identity.config.region))
        return entry, files or {each.digest: self.store.images.read(each.digest) for each in entry.images}
