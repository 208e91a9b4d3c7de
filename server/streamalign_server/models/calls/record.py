"""The kept predictions: adding to them, listing them, and the counts of all traffic."""

import hashlib
import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace

import redis

from streamalign.errors import InputError
from streamalign.memory.sources import KeptImage
from streamalign_server.errors import UnavailableError
from streamalign_server.messages import Filter, Json, Sent, ToKeep
from streamalign_server.models.calls.base import Base, threaded
from streamalign_server.problems import storage_trouble
from streamalign_server.schemas.predictions import Counts
from streamalign_server.store import counts, events
from streamalign_server.store.record import Recorded

_NOT_KEPT = ("examples", "features")  # the first names other samples, which may be erased
_TICK = 1e-6  # between the times of one request's images, which keeps them in order
_MOST_STEPS, _MOST_DAYS = 1500, 92


class Recording(Base):
    @threaded
    def keep(self, kept: Sequence[ToKeep], sent: Sequence[Sent], key: str | None) -> list[str] | str:
        """Their ids, or why they could not be kept. A request that comes again with its `key` gets the same ids."""
        rows, files, now, key = [], {}, time.time(), key or uuid.uuid4().hex
        for each, (file, name, crop) in zip(kept, sent, strict=True):
            image = replace(KeptImage.of(file), crop=crop)
            # It starts as its file's hash does, which tells the model that the caller did not choose it.
            id_ = image.file[:16] + hashlib.sha256(f"{key} {each.row}".encode()).hexdigest()[:16]
            answer = {field: value for field, value in each.answer.items() if field not in _NOT_KEPT}
            rows.append(
                Recorded(id_, now + each.row * _TICK, name, each.version, image, answer, each.why, each.features)
            )
            files[image.digest] = file
        try:
            self.store.require_room(sum(map(len, files.values())))
            self.store.record.add(rows, files)
        except (redis.RedisError, OSError, UnavailableError) as error:
            self.model.notes.miss(len(rows))
            return f"the images could not be kept: {storage_trouble(error, self.settings)}"
        return [each.id for each in rows]

    @threaded
    def predictions(self, wanted: Filter, offset: int, limit: int) -> Json:
        last_event = events.newest(self.log)  # first, so that whoever listens after it misses nothing
        rows, total = self.store.record.page(wanted, offset, limit)
        return {
            "predictions": self._shown(rows),
            "total": total,
            "next_offset": offset + limit if offset + limit < total else None,
            "gaps": [each.model_dump() for each in self.store.record.gaps(wanted.since, wanted.until)],
            "last_event_id": last_event,
        }

    @threaded
    def counts(self, since: float | None, until: float | None, step: int) -> Counts:
        until = time.time() if until is None else until
        since = until - 3600 if since is None else since
        if (until - since) / step > _MOST_STEPS or until - since > _MOST_DAYS * 86_400:
            detail = f"that is more than {_MOST_STEPS:,} steps or {_MOST_DAYS} days; ask for less, or a longer step"
            raise InputError(detail, "too_many_steps")
        minutes = step // counts.MINUTE
        starts = range(int(since // step) * minutes, math.ceil(until / step) * minutes, minutes)
        return Counts(step=step, counts=counts.read(self.log, starts))

    def _shown(self, rows: Sequence[Recorded]) -> list[Json]:
        labels: list[str | None] = [None] * len(rows)
        if rows and (serving := self.model.current.serving):
            classes, known = serving.published.solution.classes, serving.published.ids.resolve([r.id for r in rows])
            labels = [classes.label(each.class_id) if each else None for each in known]
        return [
            {"id": row.id, "time": row.time, "name": row.name or None, "version": row.version, "given_label": label}
            | row.answer
            for row, label in zip(rows, labels, strict=True)
        ]
