"""The connection to Redis: it finds the primary again after a failover, and can wait for replicas."""

import functools
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import SSLConnection, parse_url
from redis.sentinel import Sentinel, SentinelConnectionPool

from streamalign.errors import ConfigError

# redis-py types each reply as "a value or an awaitable", which no caller can use.
Redis = Any
_START_SECONDS = 10
_REPLICA_MS = 2000
_TIMEOUTS = {"socket_timeout": 10, "socket_connect_timeout": 2}


class Client(redis.Redis):
    """It never retries by itself, since a repeated append would be a second entry."""

    def __init__(self, url: str, sentinels: Sequence[str] = (), replicas: int = 0) -> None:
        self._url, self._sentinel, self.replicas = url, Sentinel([]), replicas
        self._sentinel.sentinels = [
            redis.Redis.from_url(each, socket_timeout=1, socket_connect_timeout=1) for each in sentinels
        ]
        self.refusal: str | None = None  # why Redis, though it answers, took no write at the last `probe`
        super().__init__(connection_pool=self._new_pool())

    def close(self) -> None:
        self.connection_pool.disconnect()
        for sentinel in self._sentinel.sentinels:
            sentinel.close()

    def probe(self, key: str) -> None:
        """`key` must not exist. After a refusal all connections are made anew, since they may lead elsewhere now."""
        try:
            if isinstance(pool := self.connection_pool, SentinelConnectionPool):
                pool.get_master_address()  # drops the connections to an earlier primary
            self.delete(key)
            found = self.info("replication")["connected_slaves"] if self.replicas else 0
            self.refusal = self._too_few(found) if found < self.replicas else None
        except redis.ResponseError as error:
            self.refusal = f"it takes no writes: {error}"
            old, self.connection_pool = self.connection_pool, self._new_pool()
            old.disconnect(inuse_connections=False)
        except redis.RedisError:
            self.refusal = None  # every command finds that out by itself

    def confirm(self, batch: Redis, key: str) -> list[Any]:
        """Run a pipeline, and return once the replicas have all that it wrote or read. It may write to `key`."""
        count = len(batch)
        if self.replicas:
            batch.incr(key).wait(self.replicas, _REPLICA_MS)  # WAIT speaks for its own connection's last write
        replies: list[Any] = batch.execute(raise_on_error=False)
        if errors := [each for each in replies if isinstance(each, Exception)]:
            raise errors[0]
        if self.replicas and replies[-1] < self.replicas:
            raise redis.ConnectionError(self._too_few(replies[-1]))
        return replies[:count]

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
    except ValueError as error:
        raise ConfigError(f"--redis-url or redis_sentinels is not valid: {error}") from error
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
                raise ConfigError(f"cannot use the Redis at --redis-url: {error}") from error
            time.sleep(0.2)
