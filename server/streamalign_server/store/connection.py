"""The connection to Redis: it finds the primary again after a failover, and waits for the fsync or for replicas."""

import contextlib
import functools
import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.connection import SSLConnection, parse_url
from redis.sentinel import Sentinel, SentinelConnectionPool

from streamalign.errors import ConfigError

# redis-py types each reply as "a value or an awaitable", which no caller can use.
Redis = Any
_START_SECONDS = 10
_REPLICA_MS, _FSYNC_MS = 2000, 5000
_TIMEOUTS = {"socket_timeout": 10, "socket_connect_timeout": 2}
# Up to the last @, unless that lies in a socket's path or in an option.
_CREDENTIALS = re.compile(r"^(rediss?://(?![^:]+(?::\d+)?(?:/\d*)?\?\w+=)|unix://(?!/))(.*)@", re.DOTALL)
_FSYNC = "set `appendonly yes`, `appendfsync always` and `no-appendfsync-on-rewrite no`"
_OR_REPLICA = "or, as on a managed Redis, give it a replica and set redis_replicas = 1"


class Client(redis.Redis):
    """It never retries by itself, since a repeated append would be a second entry."""

    def __init__(self, url: str, sentinels: Sequence[str] = (), replicas: int = 0) -> None:
        self._url, self._sentinel, self.replicas = _escaped(url), Sentinel([]), replicas
        self._sentinel.sentinels = [
            redis.Redis.from_url(_escaped(each), socket_timeout=1, socket_connect_timeout=1) for each in sentinels
        ]
        self.refusal: str | None = None  # why Redis, though it answers, took no write at the last `probe`
        self._must_be_durable = self._waits_for_fsync = False
        self._risk: str | None = None  # why it cannot be trusted with an acknowledgement now
        super().__init__(connection_pool=self._new_pool())

    def close(self) -> None:
        self.connection_pool.disconnect()
        for sentinel in self._sentinel.sentinels:
            sentinel.close()

    @property
    def waits(self) -> bool:
        """Whether a write can be seen before it is safe."""
        return bool(self.replicas) or self._waits_for_fsync

    def require_durability(self) -> None:
        """Now and at each `probe`, since a restart or a failover can bring other settings."""
        self._must_be_durable = not self.replicas
        self._judge_durability()
        if self._risk:
            raise ConfigError(f"cannot use this Redis: {self._risk}")

    def probe(self, key: str) -> None:
        """`key` must not exist. After a refusal all connections are made anew, since they may lead elsewhere now."""
        try:
            if isinstance(pool := self.connection_pool, SentinelConnectionPool):
                pool.get_master_address()  # drops the connections to an earlier primary
            self.delete(key)
            found = self.info("replication")["connected_slaves"] if self.replicas else 0
            self._judge_durability()
            self.refusal = self._too_few(found) if found < self.replicas else self._risk
        except redis.ResponseError as error:
            self.refusal = f"it takes no writes: {error}"
            old, self.connection_pool = self.connection_pool, self._new_pool()
            old.disconnect(inuse_connections=False)
        except redis.RedisError:
            self.refusal = None  # every command finds that out by itself

    def confirm(self, batch: Redis, key: str) -> list[Any]:
        """Run a pipeline, and return once all that it wrote or read is safe. It may write to `key`."""
        if self._risk:
            raise redis.ConnectionError(self._risk)
        count, waits_for_fsync = len(batch), self._waits_for_fsync
        if self.replicas:
            batch.incr(key).wait(self.replicas, _REPLICA_MS)  # WAIT speaks for its own connection's last write
        elif waits_for_fsync:
            batch.incr(key).waitaof(1, 0, _FSYNC_MS)
        replies: list[Any] = batch.execute(raise_on_error=False)
        if errors := [each for each in replies if isinstance(each, Exception)]:
            raise errors[0]
        if self.replicas and replies[-1] < self.replicas:
            raise redis.ConnectionError(self._too_few(replies[-1]))
        if waits_for_fsync and not replies[-1][0]:
            raise redis.ConnectionError(f"it did not fsync in {_FSYNC_MS / 1000:g} s; {_FSYNC}")
        return replies[:count]

    def _judge_durability(self) -> None:
        if not self._must_be_durable:
            return
        about, told = self.info(), dict[Any, Any]()
        with contextlib.suppress(redis.ResponseError):
            told = self.config_get("*appendfsync*")
        fsync, risk = told.get("appendfsync"), None
        is_always = fsync == "always" and told.get("no-appendfsync-on-rewrite") == "no"
        if not about.get("aof_enabled"):
            risk = "it has no append-only file, so a crash would lose acknowledged labels"
        elif not is_always and (fsync == "no" or version_of(about) < (7, 2)):  # the first with WAITAOF
            risk = "it answers before it fsyncs, so a power cut would lose acknowledged labels"
            risk = risk if fsync else "it does not tell whether it fsyncs; add +config|get to its user's ACL"
        self._risk, self._waits_for_fsync = risk and f"{risk}; {_FSYNC}, {_OR_REPLICA}", not is_always

    def _too_few(self, found: int) -> str:
        return f"{found} replicas have its writes, and redis_replicas asks for {self.replicas}"

    def _new_pool(self) -> redis.ConnectionPool:
        if not self._sentinel.sentinels:
            pool = redis.ConnectionPool.from_url(self._url, **_TIMEOUTS)
            pool.connection_class = _leaving_replicas(pool.connection_class)
            return pool
        options = _TIMEOUTS | dict(parse_url(self._url))
        ssl = options.pop("connection_class", None) is SSLConnection
        service = urlsplit(self._url).netloc.rpartition("@")[2]  # `host` would be in lower case
        options = {name: value for name, value in options.items() if name not in ("host", "port")}
        return SentinelConnectionPool(service, self._sentinel, ssl=ssl, **options)


def version_of(about: dict[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, str(about["redis_version"]).split(".")[:2]))


def _escaped(url: str) -> str:
    """A `/`, `#` or `?` in a password would make a host or a port of its start, and errors show those."""
    return _CREDENTIALS.sub(lambda found: f"{found[1]}{quote(found[2], safe=':%')}@", url)


@functools.cache
def _leaving_replicas(kind: type[Any]) -> type[Any]:
    class Connection(kind):  # type: ignore[misc]
        """It is made anew after a replica's refusal. A probe may have gone through another, and found all well."""

        was_refused = False

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                reply = super().read_response(*arguments, **options)
            except redis.ResponseError as error:
                self.was_refused |= _is_a_replicas_refusal(error)
                raise
            self.was_refused |= isinstance(reply, list) and any(map(_is_a_replicas_refusal, reply))  # a transaction's
            return reply

        def connect(self) -> None:
            """The pool calls it before each use."""
            if self.was_refused:
                self.was_refused = False
                self.disconnect()
            super().connect()

    return Connection


def _is_a_replicas_refusal(reply: object) -> bool:
    """By its text, since Redis 6.2 gives a script's error no class."""
    return isinstance(reply, redis.ResponseError) and "read only replica" in str(reply)


def connect(url: str, sentinels: Sequence[str] = (), replicas: int = 0) -> Redis:
    try:
        client = Client(url, sentinels, replicas)
    except ValueError:  # its text may have a password
        raise ConfigError(
            "--redis-url or redis_sentinels is not valid; write redis://[USER:PASSWORD@]HOST[:PORT][/DB], with "
            "rediss:// for TLS, or unix://PATH"
        ) from None
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            client.ping()
            return client
        except redis.exceptions.NoPermissionError:
            return client  # the check of its permissions names them all
        except redis.RedisError as error:
            hopeless = time.monotonic() > deadline or isinstance(error, redis.AuthenticationError)
            if hopeless and not isinstance(error, redis.BusyLoadingError):
                client.close()
                raise ConfigError(f"cannot use the Redis at --redis-url: {error}") from None
            time.sleep(0.2)
