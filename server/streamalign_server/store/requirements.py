"""Checks at the start that a Redis can be trusted with a log."""

import redis
from redis.exceptions import NoPermissionError

from streamalign.errors import ConfigError
from streamalign_server.store.connection import Redis

OLDEST = (6, 2)  # for XTRIM MINID
# All that the server sends, itself or from a script. K is a key.
COMMANDS = (
    *("PING", "INFO", "SCAN 0", "EVAL 0 0", "WAIT 0 1", "UNWATCH"),
    *("GET K", "SET K 0", "INCRBY K 0", "DEL K", "UNLINK K", "EXISTS K", "EXPIRE K 0", "RENAME K K"),
    *("HGET K 0", "HMGET K 0", "HGETALL K", "HKEYS K", "HLEN K", "HEXISTS K 0", "HSTRLEN K 0"),
    *("HSET K 0 0", "HDEL K 0", "HINCRBY K 0 0", "RPUSH K 0", "LRANGE K 0 0", "SADD K 0", "SISMEMBER K 0"),
    *("MGET K", "SMEMBERS K", "SREM K 0"),
    *("ZADD K 0 0", "ZREM K 0", "ZRANGE K 0 0", "ZREVRANGE K 0 0", "ZREVRANGEBYSCORE K 0 0", "ZREMRANGEBYSCORE K 0 0"),
    *("ZCOUNT K 0 0", "ZRANGEBYLEX K - +", "ZRANGEBYSCORE K 0 0", "XREVRANGE K + -"),
    *("XADD K * 0 0", "XRANGE K 0 0", "XREAD STREAMS K 0", "XLEN K", "XTRIM K MINID 0"),
)
AROUND = ("WATCH K", "MULTI", "DISCARD", "MULTI", "EXEC")


def check(client: Redis, prefix: str, log_bytes: int) -> list[str]:
    """Refuse a Redis that cannot keep a log under `prefix`. Returns warnings about lesser risks."""
    try:
        about = client.info()
    except redis.ResponseError as error:
        raise ConfigError(f"Redis refuses INFO ({error}); add +info to its user's ACL, or enable it") from error
    if "sentinel" in (about.get("redis_mode"), about.get("server_mode")):
        raise ConfigError("--redis-url names a Sentinel; list that in redis_sentinels, and give redis://SERVICE here")
    if about.get("cluster_enabled"):
        raise ConfigError("Redis Cluster is not supported; use a Redis with `cluster-enabled no`")
    if about.get("role") == "slave":
        raise ConfigError("--redis-url names a read-only replica; give the primary, or use redis_sentinels")
    if is_too_old(version := str(about["redis_version"])):
        raise ConfigError(f"Redis {version} cannot trim a log; upgrade it to 6.2 or later, or drop --redis-url")
    if (policy := about.get("maxmemory_policy", "")).startswith("allkeys"):
        raise ConfigError(f"Redis has maxmemory-policy {policy}, which evicts the log silently; set it to noeviction")
    _check_commands(client, prefix)
    warnings = _fsync_warnings(client, bool(about.get("aof_enabled")))
    if 0 < about.get("maxmemory", 0) < log_bytes:
        warnings.append(
            f"the log can grow to {log_bytes:,} bytes, past Redis's maxmemory, and learning would then pause until "
            "there is room; raise maxmemory or lower max_queued_bytes"
        )
    return warnings


def is_too_old(version: str) -> bool:
    return tuple(map(int, version.split(".")[:2])) < OLDEST


def _check_commands(client: Redis, prefix: str) -> None:
    """Redis judges a command as it is queued in a transaction, so none of them has to run."""
    connection, denied, unknown = client.connection_pool.get_connection(), [], []

    def send(command: str) -> None:
        name, *arguments = (f"{prefix}probe" if word == "K" else word for word in command.split())
        connection.send_command(name, *arguments)
        try:
            connection.read_response()
        except NoPermissionError:
            denied.append(f"+{name.lower()}")
        except redis.ResponseError as error:  # the others, such as a full memory, may pass
            unknown.extend([name] if "unknown command" in str(error) else [])

    try:
        for command in AROUND:
            send(command)
        if not denied + unknown:
            for command in ("MULTI", *COMMANDS, "DISCARD"):
                send(command)
    finally:
        client.connection_pool.release(connection)
    if denied:
        raise ConfigError(f"Redis denies this user what it needs; its ACL must have ~{prefix}* {' '.join(denied)}")
    if unknown:
        raise ConfigError(f"Redis lacks {', '.join(unknown)}; remove their `rename-command` from its configuration")


def _fsync_warnings(client: Redis, has_file: bool) -> list[str]:
    fix = "set `appendonly yes` and `appendfsync always`"
    if not has_file:
        return [f"Redis has no append-only file: a crash loses every batch acknowledged since its last save; {fix}"]
    try:
        fsync = client.config_get("appendfsync")["appendfsync"]
    except (redis.ResponseError, KeyError):
        return [f"Redis does not tell whether it fsyncs; if not, a power cut loses acknowledged batches; {fix}"]
    if fsync == "always":
        return []
    span = "2" if fsync == "everysec" else "30"
    return [f"Redis has appendfsync {fsync}: a crash can lose about the last {span} s of acknowledged batches; {fix}"]
