"""The right to be the one learner. `lease` expires when its holder falls silent; `fence` names who may write."""

import contextlib
import uuid
from collections.abc import Iterator

import redis

from streamalign_server.errors import LeaseLostError
from streamalign_server.store.connection import Redis
from streamalign_server.store.log import Log

# Whoever leads the default model gets the others too, so that one disk has their checkpoints and archives.
_ACQUIRE = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
local leader = redis.call('GET', KEYS[3])
if leader and leader ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3])
redis.call('SET', KEYS[2], ARGV[2])
redis.call('HDEL', KEYS[4], 'open')
return 1
"""
# A holder that hands over is alive, so the attempt that it leaves open was no crash.
_HAND_OVER = """
local version = redis.call('HGET', KEYS[4], 'open')
if version then redis.call('HINCRBY', KEYS[4], version, -1) end
redis.call('HDEL', KEYS[4], 'open')
return redis.call('DEL', KEYS[1], KEYS[2])
"""
# The default model's lease keeps rivals from the others too, so theirs need no write, which Redis would log.
_RENEW = f"""
local leader = redis.call('GET', KEYS[3])
if redis.call('GET', KEYS[2]) ~= ARGV[2] then return end
if leader and leader ~= ARGV[1] then {_HAND_OVER} end
if leader and KEYS[1] ~= KEYS[3] then return end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3])
"""
_RELEASE = f"if redis.call('GET', KEYS[2]) == ARGV[2] then {_HAND_OVER} end"


class Lease:
    """`holder` names a data directory. Whoever has its lock takes over from the last process there at once."""

    def __init__(self, log: Log, holder: str, seconds: float) -> None:
        self._log, self._holder, self._seconds, self._token = log, holder, seconds, ""

    def acquire(self) -> bool:
        self._log.position()
        self._token = uuid.uuid4().hex
        return bool(self._run(_ACQUIRE))

    def renew(self, batch: Redis) -> None:
        self._run(_RENEW, batch)

    def release(self) -> None:
        with contextlib.suppress(redis.RedisError):
            self._run(_RELEASE)

    def check(self, client: Redis = None) -> None:
        if (client or self._log.client).get(self._log.key("fence")) != self._token.encode():
            self._log.position()  # a flush looks like a takeover, but has its own message
            raise LeaseLostError("another learner has taken over")

    @contextlib.contextmanager
    def fenced(self) -> Iterator[Redis]:
        """A transaction that Redis runs only if this is still the learner at that very moment."""
        with self._log.client.pipeline() as transaction:
            transaction.watch(self._log.key("fence"))
            self.check(transaction)
            transaction.multi()
            yield transaction
            transaction.execute()

    def note(self, **fields: str) -> None:
        """Set the holder's notes in `meta`, unless they stand there already. An empty one is removed."""
        found = self._log.client.hmget(self._log.key("meta"), list(fields))
        if [(each or b"").decode() for each in found] == list(fields.values()):
            return
        with self.fenced() as transaction:
            for name, value in fields.items():
                if value:
                    transaction.hset(self._log.key("meta"), name, value)
                else:
                    transaction.hdel(self._log.key("meta"), name)

    def _run(self, script: str, client: Redis = None) -> object:
        keys = (self._log.key("lease"), self._log.key("fence"), f"{self._log.server}lease", self._log.key("crashes"))
        return (self._log.client if client is None else client).eval(
            script, len(keys), *keys, self._holder, self._token, int(1000 * self._seconds)
        )
