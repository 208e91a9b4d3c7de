"""The predictions that are kept, each with its picture in the image store. Bounded in bytes and age.

Keys under `record:`
  rows        id → the prediction as JSON
  order       ids by a counter, since a clock can step back
  index:…     ids by time: one index for each filter, and one for each limit of age
  files       `digest:id`, to find all predictions of a file
  features    id → setup and features, of the newest only
  labeled     id → the version that gave it a label
  aside       id → whether review has it as skipped or discarded
  released    files that no prediction names any more, for the sweep
  gaps        what is missing, by reason and hour
  totals      bytes of pictures, and of rows
"""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal, TypeVar

from pydantic_core import to_json

from streamalign.memory.sources import KeptImage
from streamalign_server.messages import Filter, Json
from streamalign_server.schemas.predictions import Gap
from streamalign_server.settings import ServerSettings
from streamalign_server.store.events import MOST_EVENTS
from streamalign_server.store.images import Images
from streamalign_server.store.log import Log

T = TypeVar("T")
REVIEWED = 5000  # the newest predictions, which have their features
_BYTES_IN_REDIS, _BYTES_ELSEWHERE, _BYTES_OF_ROWS = 256 << 20, 2 << 30, 1 << 30
_INDEX_BYTES = 1400  # what Redis needs for a prediction beside its row
_AT_ONCE = 500  # in one script, so that Redis keeps answering others
_HOUR, _DAY = 3600, 86_400

# ARGV starts with the prefix. A model that has no `meta` was deleted, and must get no new key.
_SHARED = f"""
local meta, events, prefix = KEYS[1], KEYS[2], ARGV[1]
local rows, order, files, totals = prefix .. 'rows', prefix .. 'order', prefix .. 'files', prefix .. 'totals'
local function has_file(digest)
  return redis.call('ZRANGEBYLEX', files, '[' .. digest .. ':', '(' .. digest .. ';', 'LIMIT', 0, 1)[1]
end
local function count(row, text, sign)
  redis.call('HINCRBY', totals, 'pictures', string.format('%d', sign * row.image[2]))
  redis.call('HINCRBY', totals, 'rows', sign * (#text + {_INDEX_BYTES}))
end
local function gap(reason, first, last, missing)
  local field = reason == 'age' and reason or string.format('%s %d', reason, first / {_HOUR})
  local old = cjson.decode(redis.call('HGET', prefix .. 'gaps', field) or cjson.encode({{first, last, 0}}))
  local new = {{math.min(old[1], first), math.max(old[2], last), old[3] + missing}}
  redis.call('HSET', prefix .. 'gaps', field, cjson.encode(new))
end
local function drop(id, reason)
  local text = redis.call('HGET', rows, id)
  redis.call('ZREM', order, id)
  if not text then return end
  local row = cjson.decode(text)
  for _, name in ipairs({{'rows', 'features', 'labeled', 'aside'}}) do redis.call('HDEL', prefix .. name, id) end
  for _, index in ipairs(row.indexes) do redis.call('ZREM', prefix .. 'index:' .. index, id) end
  for _, file in ipairs(row.files) do redis.call('ZREM', files, file .. ':' .. id) end
  count(row, text, -1)
  if not has_file(row.image[1]) then
    redis.call('SADD', prefix .. 'released', string.format('%s %d', row.image[1], row.image[2]))
  end
  if reason then gap(reason, row.time, row.time, 1) end
end
local function make_room(most_pictures, most_rows, spared)
  for dropped = 0, {_AT_ONCE} - 1 do
    local used = redis.call('HMGET', totals, 'pictures', 'rows')
    local fits = tonumber(used[1] or 0) <= tonumber(most_pictures) and tonumber(used[2] or 0) <= tonumber(most_rows)
    if fits or redis.call('HLEN', rows) <= spared then return dropped end
    drop(redis.call('ZRANGE', order, 0, 0)[1], 'room')
  end
  return {_AT_ONCE}
end
"""
# Then the two limits, and the id, time, row and features of each new prediction. Those stay in any case.
# It takes over the claim on their files.
_ADD = f"""
if redis.call('EXISTS', meta) == 0 then return redis.error_reply('the model has no log') end
if redis.call('DEL', KEYS[3]) == 0 then return redis.error_reply('the image store took too long') end
local last = redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2] or 0
for at = 4, #ARGV, 4 do
  local id, time, text, features = unpack(ARGV, at, at + 3)
  if redis.call('HEXISTS', rows, id) == 0 then
    local row = cjson.decode(text)
    redis.call('HSET', rows, id, text)
    redis.call('ZADD', order, last + at / 4, id)
    for _, index in ipairs(row.indexes) do redis.call('ZADD', prefix .. 'index:' .. index, time, id) end
    for _, file in ipairs(row.files) do redis.call('ZADD', files, 0, file .. ':' .. id) end
    count(row, text, 1)
    if features ~= '' then redis.call('HSET', prefix .. 'features', id, features) end
    local older = redis.call('ZREVRANGE', order, {REVIEWED}, {REVIEWED})[1]
    if older then redis.call('HDEL', prefix .. 'features', older) end
    if row.answer.label then
      redis.call('XADD', events, 'MAXLEN', '~', {MOST_EVENTS}, '*', 'event', 'prediction', 'data', id)
    end
  end
end
if ARGV[2] ~= '' then make_room(ARGV[2], ARGV[3], (#ARGV - 3) / 4) end
"""
# Then the two limits, and the oldest time that may stay in each index of age. Returns how many went.
_TRIM = f"""
local dropped = 0
for at, kind in ipairs({{'asked', 'set'}}) do
  local old = redis.call('ZRANGEBYSCORE', prefix .. 'index:' .. kind, '-inf', ARGV[3 + at], 'LIMIT', 0, {_AT_ONCE})
  for _, id in ipairs(old) do drop(id, kind == 'set' and 'age') end
  dropped = dropped + #old
end
return dropped > 0 and dropped or make_room(ARGV[2], ARGV[3], 1)
"""
_DROP = "for at = 2, #ARGV do drop(ARGV[at]) end"
_NAMED = """
local named = {}
for at = 2, #ARGV do if has_file(ARGV[at]) then named[#named + 1] = ARGV[at] end end
return named
"""
_UPDATE = """
for at = 3, #ARGV, 2 do
  if redis.call('HEXISTS', rows, ARGV[at]) == 1 then redis.call('HSET', prefix .. ARGV[2], ARGV[at], ARGV[at + 1]) end
end
"""
_MISSED = f"""
if redis.call('EXISTS', meta) == 0 then return end
gap('unrecorded', tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]))
redis.call('XADD', events, 'MAXLEN', '~', {MOST_EVENTS}, '*', 'event', 'gap', 'data', ARGV[5])
"""


@dataclass(frozen=True)
class Recorded:
    id: str
    time: float
    name: str
    version: int
    image: KeptImage
    answer: Json  # empty for an image that format 1 or 2 held
    why: Literal["asked", "set"]  # by its request alone, or by the model's `keep` setting
    features: bytes = b""  # the fingerprint of the setup that gave them, and then they and the colours in float32
    labeled: int = 0  # the version that gave it a label


class PredictionRecord:
    def __init__(self, log: Log, images: Images, settings: ServerSettings) -> None:
        self._log, self._client, self._images, self._settings = log, log.client, images, settings
        self._prefix, self._keys = log.key("record:"), (log.key("meta"), log.key("events"))
        self._seconds = {"asked": settings.held_seconds, "set": settings.record_days * _DAY}

    def add(self, rows: Sequence[Recorded], files: Mapping[str, bytes], evicts: bool = True) -> None:
        """They are durable once it returns. An id that is there already stays as it is."""
        parts = [part for each in rows for part in (each.id, repr(each.time), _stored(each), each.features)]
        with self._images.adding(files) as claim:
            arguments = (*self._keys, claim, self._prefix, *(self._limits() if evicts else ("", "")), *parts)
            self._log.confirmed(lambda batch: batch.eval(_SHARED + _ADD, 3, *arguments))

    def find(self, ids: Sequence[str], with_features: bool = False) -> list[Recorded | None]:
        """None where an id has expired or never existed."""
        found, now = self._rows(ids, with_features), time.time()
        return [each if each and now - each.time < self._seconds[each.why] else None for each in found]

    def latest(self) -> list[Recorded]:
        """Those that may be reviewed, with their features."""
        ids = self._client.zrevrange(self._prefix + "order", 0, REVIEWED - 1)
        return [*filter(None, self.find([*map(bytes.decode, ids)], with_features=True))]

    def page(self, wanted: Filter, offset: int, limit: int) -> tuple[list[Recorded], int]:
        """The newest first, and how many match in all."""
        index = f"{self._prefix}index:{_index(wanted.verdict, wanted.label)}"
        since, until = repr(wanted.since), f"({wanted.until!r}"
        batch = self._client.pipeline(transaction=False).zrevrangebyscore(index, until, since, offset, limit)
        ids, total = batch.zcount(index, since, until).execute()
        return [*filter(None, self._rows([*map(bytes.decode, ids)]))], total

    def gaps(self, since: float, until: float) -> list[Gap]:
        """The newest first. Those of one reason in hours that touch are one."""
        stored = self._client.hgetall(self._prefix + "gaps").items()
        gaps: list[Gap] = []
        for reason, first, last, count in sorted((key.decode().split()[0], *json.loads(text)) for key, text in stored):
            if last < since or first >= until:
                continue
            if gaps and gaps[-1].reason == reason and first // _HOUR <= gaps[-1].until // _HOUR + 1:
                before = gaps.pop()
                first, count = before.since, before.count + count
            gaps.append(Gap(reason=reason, since=first, until=last, count=count))
        return sorted(gaps, key=lambda each: -each.until)

    def note_missed(self, gap: Gap) -> None:
        self._run(_MISSED, gap.since, gap.until, gap.count, gap.model_dump_json())

    def update(self, field: Literal["features", "labeled", "aside"], values: Mapping[str, bytes | int]) -> None:
        self._run(_UPDATE, field, *(part for pair in values.items() for part in pair))

    def labeled(self) -> list[str]:
        return [*map(bytes.decode, self._client.hkeys(self._prefix + "labeled"))]

    def set_aside(self) -> dict[str, str]:
        return {id_.decode(): how.decode() for id_, how in self._client.hgetall(self._prefix + "aside").items()}

    def ids_of(self, files: Iterable[str]) -> set[str]:
        """Of all predictions of these files, each given by the start of its hash."""
        batch = self._client.pipeline(transaction=False)
        for start in files:
            batch.zrangebylex(self._prefix + "files", f"[{start}", f"({start}~")
        return {each.decode().partition(":")[2] for found in batch.execute() for each in found}

    def drop(self, ids: Collection[str]) -> None:
        for part in _parts(ids):
            self._run(_DROP, *part)

    def trim(self) -> None:
        """Let go of what is too old, or has no room."""
        now = time.time()
        while self._run(_TRIM, *self._limits(), now - self._seconds["asked"], now - self._seconds["set"]):
            pass
        oldest, hours = (now - self._seconds["set"]) // _HOUR, self._client.hkeys(self._prefix + "gaps")
        if past := [each for each in hours if each != b"age" and int(each.split()[1]) < oldest]:
            self._client.hdel(self._prefix + "gaps", *past)

    def named(self, digests: Collection[str]) -> set[str]:
        """Those of these files that a prediction has."""
        return {each.decode() for part in _parts(digests) for each in self._run(_NAMED, *part)}

    def take_released(self) -> Iterator[tuple[str, int]]:
        """The digest and size of each file whose last prediction has gone."""
        for part in _parts(self._client.smembers(self._prefix + "released")):
            self._client.srem(self._prefix + "released", *part)
            yield from ((digest.decode(), int(size)) for digest, size in map(bytes.split, part))

    def _rows(self, ids: Sequence[str], with_features: bool = False) -> list[Recorded | None]:
        if not ids:
            return []
        batch = self._client.pipeline(transaction=False)
        for name in ("rows", "labeled", "features") if with_features else ("rows", "labeled"):
            batch.hmget(self._prefix + name, ids)
        return [*map(_read, ids, *batch.execute())]

    def _limits(self) -> tuple[int, int]:
        in_redis = self._images.home() == "redis"
        most = self._settings.held_bytes or (_BYTES_IN_REDIS if in_redis else _BYTES_ELSEWHERE)
        return self._log.room(most) if in_redis else most, self._log.room(_BYTES_OF_ROWS)

    def _run(self, script: str, *arguments: object) -> Any:
        return self._client.eval(_SHARED + script, 2, *self._keys, self._prefix, *arguments)


def _parts(items: Collection[T]) -> Iterator[list[T]]:
    every = list(items)
    return (every[start : start + _AT_ONCE] for start in range(0, len(every), _AT_ONCE))


def _index(verdict: str | None, label: str | None) -> str:
    return f"{verdict or ''}:{label or ''}"


def _stored(row: Recorded) -> bytes:
    """With its indexes and files, so that a script can remove it knowing only its id."""
    verdicts, labels = {None, row.answer.get("verdict")}, {None, row.answer.get("label")}
    indexes = [_index(verdict, label) for verdict in verdicts for label in labels if row.answer]
    files = [row.image.digest, *([row.image.file] if row.image.crop else [])]
    fields = {"time": row.time, "name": row.name, "version": row.version, "answer": row.answer}
    others = {"image": astuple(row.image), "indexes": [row.why, *indexes], "files": files}
    return to_json(fields | others, inf_nan_mode="null")


def _read(id_: str, text: bytes | None, labeled: bytes | None, features: bytes | None = None) -> Recorded | None:
    if not text:
        return None
    row = json.loads(text)
    digest, size, form, crop = row["image"]
    image, facts = KeptImage(digest, size, form, crop and tuple(crop)), (row["time"], row["name"], row["version"])
    return Recorded(id_, *facts, image, row["answer"], row["indexes"][0], features or b"", int(labeled or 0))
