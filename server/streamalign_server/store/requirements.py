"""Checks at the start that a Redis can be trusted with a log."""

import redis
from redis.exceptions import NoPermissionError

from streamalign.errors import ConfigError
from streamalign_server.store.connection import Redis, version_of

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
REWRITE = "BGREWRITEAOF"  # after an erase. A managed Redis may lack it, and its user can do nothing about that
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
    if version_of(about) < OLDEST:
        version = about["redis_version"]
        raise ConfigError(f"Redis {version} cannot trim a log; upgrade it to 6.2 or later, or drop --redis-url")
    policy = about.get("maxmemory_policy", "")
    if policy.startswith("allkeys") or (policy.startswith("volatile") and about.get("maxmemory")):
        raise ConfigError(f"Redis has maxmemory-policy {policy}, which drops keys silently; set it to noeviction")
    has_file = bool(about.get("aof_enabled"))
    waits = ["WAITAOF 0 0 1"] if has_file and not client.replicas and version_of(about) >= (7, 2) else []
    unknown = _unknown_commands(client, prefix, (*COMMANDS, *waits, *([REWRITE] if has_file else [])))
    if needed := [each for each in unknown if each != REWRITE]:
        raise ConfigError(f"Redis lacks {', '.join(needed)}; remove their `rename-command` from its configuration")
    warnings = []
    if unknown:
        warnings.append(f"Redis has no {REWRITE}, so erased images stay in its file until it rewrites that by itself")
    if 0 < about.get("maxmemory", 0) < log_bytes:
        warnings.append(
            f"the images in the log can grow to {log_bytes:,} bytes, past Redis's maxmemory, and learning would then "
            "pause until there is room; set image_store, raise maxmemory or lower max_queued_bytes"
        )
    return warnings


def _unknown_commands(client: Redis, prefix: str, commands: tuple[str, ...]) -> list[str]:
    """Refuses an ACL that denies any. Redis judges a command as it is queued in a transaction, so none has to run."""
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
            for command in ("MULTI", *commands, "DISCARD"):
                send(command)
    finally:
        client.connection_pool.release(connection)
    if denied:
        raise ConfigError(f"Redis denies this user what it needs; its ACL must have ~{prefix}* {' '.join(denied)}")
    return unknown
