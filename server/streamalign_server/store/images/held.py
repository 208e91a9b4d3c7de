"""Images that are held after a prediction, until a label comes. Bounded in bytes, number and age."""

import json
import uuid
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

from streamalign.memory.sources import KeptImage
from streamalign_server.settings import ServerSettings
from streamalign_server.store.connection import Redis
from streamalign_server.store.images import Images
from streamalign_server.store.log import Log

_MOST = 20_000
_BYTES_IN_REDIS, _BYTES_ELSEWHERE = 256 << 20, 2 << 30

# `held` orders the ids by a counter, since a clock can step back. `held_images` outlives each image's expiring hash.
_DROP = """
local order, images, meta = unpack(KEYS)
local function drop(id)
  local size = tonumber(string.match(redis.call('HGET', images, id) or '0', '^%d+'))
  redis.call('HINCRBY', meta, 'held_bytes', 0 - size)
  redis.call('HDEL', images, id)
  redis.call('ZREM', order, id)
  redis.call('DEL', ARGV[1] .. id)
end
"""
_FORGET = _DROP + "for at = 2, #ARGV do drop(ARGV[at]) end"
# ARGV: the prefix, the limits, and then an id and its size and image for each new image. Those stay in any case.
_ADD = (
    _DROP
    + """
local last = redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2] or 0
for at = 4, #ARGV, 2 do
  redis.call('ZADD', order, 'NX', last + at, ARGV[at])
  redis.call('HSET', images, ARGV[at], ARGV[at + 1])
  redis.call('HINCRBY', meta, 'held_bytes', string.match(ARGV[at + 1], '^%d+'))
end
while ARGV[2] ~= '' and redis.call('HLEN', images) > (#ARGV - 3) / 2 do
  local oldest = redis.call('ZRANGE', order, 0, 0)[1]
  local fits = tonumber(redis.call('HGET', meta, 'held_bytes')) <= tonumber(ARGV[2])
  if fits and redis.call('HLEN', images) <= tonumber(ARGV[3]) and redis.call('EXISTS', ARGV[1] .. oldest) == 1 then
    break
  end
  drop(oldest)
end
"""
)
_UPDATE = """
for at, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 1 then redis.call('HSET', key, ARGV[1], ARGV[at + 1]) end
end
"""


@dataclass(frozen=True)
class Held:
    id: str
    image: KeptImage
    name: str
    features: Tensor | None  # format 1 dropped them once the image had a label
    setup: str  # the fingerprint of the setup that gave the features
    labeled: int  # the version that gave it a label, or 0


class HeldImages:
    def __init__(self, log: Log, images: Images, settings: ServerSettings) -> None:
        self._log, self._client, self._images, self._settings = log, log.client, images, settings
        self._prefix, self._keys = log.key("held:"), [*map(log.key, ("held", "held_images", "meta"))]

    def hold(self, files: Sequence[bytes], names: Sequence[str], features: Tensor, setup: str) -> list[str]:
        """An id starts as its file's hash does, which tells the model that the caller did not choose it."""
        images = [KeptImage.of(data) for data in files]
        ids = [image.digest[:16] + uuid.uuid4().hex[-16:] for image in images]
        with self._images.adding({image.digest: data for image, data in zip(images, files, strict=True)}):
            batch = self._client.pipeline()
            for id_, name, row in zip(ids, names, features.numpy(), strict=True):
                batch.hset(self._prefix + id_, mapping={"features": row.tobytes(), "name": name, "setup": setup})
                batch.expire(self._prefix + id_, self._settings.held_seconds)
            self.index(dict(zip(ids, images, strict=True)), batch)
        return ids

    def index(self, images: dict[str, KeptImage], batch: Redis = None, evicts: bool = True) -> None:
        """Note the images of these ids, and let the oldest others go if they have expired or there is no room."""
        in_redis = self._images.home() == "redis"
        most = self._settings.held_bytes or (_BYTES_IN_REDIS if in_redis else _BYTES_ELSEWHERE)
        pairs = [part for id_, each in images.items() for part in (id_, f"{each.size} {json.dumps(astuple(each))}")]
        limits = (self._log.room(most) if in_redis else most, _MOST) if evicts else ("", "")
        arguments = (self._prefix, *limits, *pairs)
        (batch or self._client.pipeline()).eval(_ADD, 3, *self._keys, *arguments).execute()

    def images(self) -> dict[str, KeptImage]:
        return {id_.decode(): _image(text) for id_, text in self._client.hgetall(self._keys[1]).items()}

    def find(self, ids: Sequence[str]) -> list[Held | None]:
        """None where an id has expired or never existed."""
        batch = self._client.pipeline(transaction=False)
        for id_ in ids:
            batch.hget(self._keys[1], id_).hgetall(self._prefix + id_)
        replies = batch.execute()
        return [*map(_held, ids, replies[::2], replies[1::2])]

    def latest(self, most: int) -> list[Held]:
        return [
            *filter(None, self.find([each.decode() for each in self._client.zrevrange(self._keys[0], 0, most - 1)]))
        ]

    def update(self, ids: Sequence[str], field: str, values: Sequence[bytes | str | int]) -> None:
        self._client.eval(_UPDATE, len(ids), *(self._prefix + id_ for id_ in ids), field, *values)

    def drop(self, ids: Collection[str]) -> None:
        if ids:
            self._client.eval(_FORGET, 3, *self._keys, self._prefix, *ids)


def _image(text: bytes) -> KeptImage:
    digest, size, form, crop = json.loads(text.partition(b" ")[2])
    return KeptImage(digest, size, form, crop and tuple(crop))


def _held(id_: str, image: bytes | None, fields: dict[bytes, bytes]) -> Held | None:
    if not (image and fields):
        return None
    name, setup = (fields.get(each, b"").decode() for each in (b"name", b"setup"))
    features = torch.frombuffer(bytearray(data), dtype=torch.float32) if (data := fields.get(b"features")) else None
    return Held(id_, _image(image), name, features, setup, int(fields.get(b"labeled", 0)))
