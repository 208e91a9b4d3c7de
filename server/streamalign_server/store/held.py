"""Images held after a prediction, until a label comes. Bounded in bytes and age."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign_server.settings import ServerSettings
from streamalign_server.store.log import Log

_EVICT = """
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[2])
for _, id in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1 - ARGV[3])) do
  redis.call('DEL', ARGV[1] .. id)
  redis.call('ZREM', KEYS[1], id)
end
"""
_MARK = """
for _, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 1 then redis.call('HSET', key, 'labeled', ARGV[1]) end
end
"""


@dataclass(frozen=True)
class Held:
    id: str
    features: Tensor | None  # format 1 dropped them once the image had a label
    name: str
    labeled: int  # the version that gave it a label, or 0


class HeldImages:
    def __init__(self, log: Log, settings: ServerSettings, image_size: int, width: int) -> None:
        self._client, self._index, self._prefix = log.client, log.key("held"), log.key("held:")
        self._seconds, self._shape = settings.held_seconds, (image_size, image_size, 3)
        self._log, self._most_bytes, self._bytes_each = log, settings.held_bytes, 3 * image_size**2 + 4 * width

    def hold(self, pixels: Tensor, features: Tensor, names: Sequence[str]) -> list[str]:
        ids, now = [uuid.uuid4().hex for _ in pixels], time.time()
        capacity = max(1, self._log.room(self._most_bytes) // self._bytes_each)
        with self._client.pipeline() as transaction:
            for place, (id_, image, row) in enumerate(zip(ids, pixels.numpy(), features.numpy(), strict=True)):
                fields = {"pixels": image.tobytes(), "features": row.tobytes(), "name": names[place]}
                transaction.hset(self._prefix + id_, mapping=fields)
                transaction.expire(self._prefix + id_, self._seconds)
                transaction.zadd(self._index, {id_: now + 1e-6 * place})
            transaction.eval(_EVICT, 1, self._index, self._prefix, now - self._seconds, capacity)
            transaction.execute()
        return ids

    def pixels(self, ids: Sequence[str]) -> list[Tensor | None]:
        """None where an id has expired or never existed."""
        found = self._fields(ids, "pixels")
        return [
            torch.frombuffer(bytearray(each), dtype=torch.uint8).view(self._shape) if each else None
            for (each,) in found
        ]

    def about(self, ids: Sequence[str]) -> list[Held]:
        return [
            Held(
                id_,
                torch.frombuffer(bytearray(features), dtype=torch.float32) if features else None,
                (name or b"").decode(),
                int(labeled or 0),
            )
            for id_, (features, name, labeled) in zip(
                ids, self._fields(ids, "features", "name", "labeled"), strict=True
            )
        ]

    def latest(self, most: int) -> list[Held]:
        return self.about([each.decode() for each in self._client.zrevrange(self._index, 0, most - 1)])

    def mark_labeled(self, ids: Sequence[str], version: int) -> None:
        """They stay held, so that a wrong label can be corrected or taken back."""
        self._client.eval(_MARK, len(ids), *(self._prefix + id_ for id_ in ids), version)

    def drop(self, ids: Sequence[str]) -> None:
        self._client.unlink(*(self._prefix + id_ for id_ in ids))

    def _fields(self, ids: Sequence[str], *names: str) -> list[list[bytes | None]]:
        with self._client.pipeline(transaction=False) as batch:
            for id_ in ids:
                batch.hmget(self._prefix + id_, names)
            return list(batch.execute())
