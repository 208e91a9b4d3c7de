"""Opens Redis, and checks that it can be trusted with a log."""

import time
from typing import Any

import redis

from streamalign.errors import ConfigError

# redis-py types each reply as "a value or an awaitable", which no caller can use.
Redis = Any
_START_SECONDS = 10


def connect(url: str) -> Redis:
    """The client never retries by itself, since a repeated append would be a second entry."""
    try:
        client = redis.Redis.from_url(url, socket_timeout=10, socket_connect_timeout=2)
    except ValueError as error:
        raise ConfigError(f"--redis-url is not valid: {error}") from error
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            client.ping()
            return client
        except redis.RedisError as error:
            hopeless = time.monotonic() > deadline or isinstance(error, redis.AuthenticationError)
            if hopeless and not isinstance(error, redis.BusyLoadingError):
                raise ConfigError(f"cannot use the Redis at --redis-url: {error}") from error
            time.sleep(0.2)


def check_durability(client: Redis, log_bytes: int) -> list[str]:
    """Refuse a Redis that may evict the log. Returns warnings about lesser risks."""
    memory = client.info("memory")
    if (policy := memory.get("maxmemory_policy", "")).startswith("allkeys"):
        raise ConfigError(f"Redis has maxmemory-policy {policy}, which evicts the log silently; set it to noeviction")
    warnings = _fsync_warnings(client)
    if 0 < memory.get("maxmemory", 0) < log_bytes:
        warnings.append(
            f"the log can grow to {log_bytes:,} bytes, past Redis's maxmemory, and learning would then pause until "
            "there is room; raise maxmemory or lower max_queued_bytes"
        )
    return warnings


def _fsync_warnings(client: Redis) -> list[str]:
    fix = "set `appendonly yes` and `appendfsync always`"
    if not client.info("persistence").get("aof_enabled"):
        return [f"Redis has no append-only file: a crash loses every batch acknowledged since its last save; {fix}"]
    try:
        fsync = client.config_get("appendfsync")["appendfsync"]
    except (redis.ResponseError, KeyError):
        return [f"Redis does not tell whether it fsyncs; if not, a power cut loses acknowledged batches; {fix}"]
    if fsync == "always":
        return []
    span = "2" if fsync == "everysec" else "30"
    return [f"Redis has appendfsync {fsync}: a crash can lose about the last {span} s of acknowledged batches; {fix}"]
