"""Images held after a prediction, until a label comes. Bounded in bytes and age."""

import time
import uuid
from collections.abc import Sequence

import torch
from torch import Tensor

from streamalign_server.settings import ServerSettings
from streamalign_server.store.log import Log

_SHARE_OF_MAXMEMORY = 0.2  # the rest is the log's

_EVICT = """
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[2])
for _, id in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1 - ARGV[3])) do
  redis.call('DEL', ARGV[1] .. id)
  redis.call('ZREM', KEYS[1], id)
end
"""


class HeldImages:
    def __init__(self, log: Log, settings: ServerSettings, image_size: int, width: int) -> None:
        self._client, self._index, self._prefix = log.client, log.key("held"), log.key("held:")
        self._seconds, self._shape = settings.held_seconds, (image_size, image_size, 3)
        room = _SHARE_OF_MAXMEMORY * self._client.info("memory").get("maxmemory", 0) or settings.held_bytes
        self.capacity = max(1, int(min(room, settings.held_bytes)) // (3 * image_size**2 + 4 * width))

    def hold(self, pixels: Tensor, features: Tensor) -> list[str]:
        ids, now = [uuid.uuid4().hex for _ in pixels], time.time()
        with self._client.pipeline() as transaction:
            for place, (id_, image, row) in enumerate(zip(ids, pixels.numpy(), features.numpy(), strict=True)):
                transaction.hset(self._prefix + id_, mapping={"pixels": image.tobytes(), "features": row.tobytes()})
                transaction.expire(self._prefix + id_, self._seconds)
                transaction.zadd(self._index, {id_: now + 1e-6 * place})
            transaction.eval(_EVICT, 1, self._index, self._prefix, now - self._seconds, self.capacity)
            transaction.execute()
        return ids

    def pixels(self, ids: Sequence[str]) -> list[Tensor | None]:
        """None where an id has expired or never existed."""
        found = self._field(ids, "pixels")
        return [
            torch.frombuffer(bytearray(each), dtype=torch.uint8).view(self._shape) if each else None for each in found
        ]

    def unlabeled(self, most: int) -> dict[str, Tensor]:
        """Features of the latest images that have had no feedback."""
        ids = [each.decode() for each in self._client.zrevrange(self._index, 0, most - 1)]
        found = zip(ids, self._field(ids, "features"), strict=True)
        return {id_: torch.frombuffer(bytearray(each), dtype=torch.float32) for id_, each in found if each}

    def mark_labeled(self, ids: Sequence[str]) -> None:
        """They leave the review, but stay held so that a wrong label can be corrected."""
        with self._client.pipeline() as transaction:
            for id_ in ids:
                transaction.hdel(self._prefix + id_, "features")
            transaction.execute()

    def _field(self, ids: Sequence[str], name: str) -> list[bytes | None]:
        with self._client.pipeline(transaction=False) as batch:
            for id_ in ids:
                batch.hget(self._prefix + id_, name)
            return list(batch.execute())
