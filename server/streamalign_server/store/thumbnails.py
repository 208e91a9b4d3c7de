"""Small pictures of the samples in the retract window, by their digest. They lie in Redis, for any replica to serve."""

import io
from collections.abc import Mapping, Sequence

from PIL import Image
from torch import Tensor

from streamalign.encoder.encoded import digests
from streamalign.images import Pixels
from streamalign.memory.ledger import Page
from streamalign_server.store.lease import Lease
from streamalign_server.store.log import Log

_SIDE, _QUALITY = 168, 75

# The oldest go first. ARGV: the room, how many digests go, those digests, and then digest and picture in turn.
_UPDATE = """
local pictures, order, meta = unpack(KEYS)
local used = tonumber(redis.call('HGET', meta, 'thumbnail_bytes') or 0)
local function drop(digest)
  used = used - redis.call('HSTRLEN', pictures, digest)
  redis.call('HDEL', pictures, digest)
  redis.call('ZREM', order, digest)
end
for at = 3, 2 + ARGV[2] do drop(ARGV[at]) end
for at = 3 + ARGV[2], #ARGV, 2 do
  drop(ARGV[at])
  redis.call('HSET', pictures, ARGV[at], ARGV[at + 1])
  redis.call('ZADD', order, redis.call('HINCRBY', meta, 'thumbnails_made', 1), ARGV[at])
  used = used + #ARGV[at + 1]
end
while used > tonumber(ARGV[1]) and redis.call('EXISTS', order) == 1 do drop(redis.call('ZRANGE', order, 0, 0)[1]) end
redis.call('HSET', meta, 'thumbnail_bytes', used)
"""


class Thumbnails:
    def __init__(self, log: Log, lease: Lease, most_bytes: int) -> None:
        self._log, self._lease, self._on, self._most_bytes = log, lease, False, most_bytes
        self._keys = [log.key(name) for name in ("thumbnails", "thumbnail_order", "meta")]

    def get(self, digest: int) -> bytes | None:
        picture: bytes | None = self._log.client.hget(self._keys[0], digest)
        return picture

    def turn(self, asked: bool | None, default: bool) -> None:
        """For the writer, as it starts. What was last asked for stays, and turning them off removes them."""
        self._on = next(each for each in (asked, self._log.position().thumbnails, default) if each is not None)
        with self._lease.fenced() as transaction:
            transaction.hset(self._keys[2], "thumbnails", "on" if self._on else "off")
            if not self._on:
                transaction.unlink(*self._keys[:2])
                transaction.hdel(self._keys[2], "thumbnail_bytes")

    def of(self, pixels: Tensor) -> dict[int, bytes]:
        return dict(zip(digests(pixels).tolist(), map(_jpeg, pixels.numpy()), strict=True)) if self._on else {}

    def follow(self, old: Sequence[Page], new: Sequence[Page], fresh: Mapping[int, bytes]) -> None:
        """Follow the ledger from `old` to `new`. `fresh` are the thumbnails of the images that the change brought."""
        if not self._on or old is new:
            return
        before, after = _only_in(old, new), _only_in(new, old)
        gone = before - after
        if gone:
            gone -= _only_in(new, ())  # another sample may be the same image
        pairs = [part for digest in fresh if digest in after for part in (digest, fresh[digest])]
        with self._lease.fenced() as transaction:
            transaction.eval(_UPDATE, 3, *self._keys, self._log.room(self._most_bytes), len(gone), *gone, *pairs)


def _only_in(pages: Sequence[Page], others: Sequence[Page]) -> set[int]:
    """The digests on pages that `others` lacks."""
    same = set(map(id, others))
    return {digest for page in pages if id(page) not in same for digest in page.digests.tolist()}


def _jpeg(pixels: Pixels) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()
