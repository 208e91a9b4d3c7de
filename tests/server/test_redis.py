"""Redis as people run it: old, restricted, replicated and failing over."""

import contextlib
import math
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import redis

from streamalign.errors import ConfigError
from streamalign.model.changes import Erase, Rename
from streamalign_server.messages import Filter
from streamalign_server.store import events, requirements
from streamalign_server.store.connection import Client, connect
from streamalign_server.store.entries import Restore, TakeSnapshot
from streamalign_server.store.log import Ticket
from tests.support import failovers, nodes, tiny
from tests.support.processes import RedisServer, Sentinel, free_port, until


@pytest.fixture
def make_redis(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def make(*options):
            server = RedisServer(tmp_path_factory.mktemp("redis"), "--repl-diskless-sync-delay", "0", *options)
            return stack.enter_context(contextlib.closing(server.start()))

        yield make


def follow(replica, primary):
    replica.client.replicaof("127.0.0.1", primary.port)
    until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    until(lambda: primary.client.incr("sent") and primary.client.wait(1, 100))


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ("--maxmemory-policy allkeys-lru", "set it to noeviction"),
        ("--rename-command XTRIM other", "lacks XTRIM; remove their `rename-command`"),
        ("--user default on nopass ~* +@all -@dangerous", r"add \+info"),
        ("--user default on nopass ~* +@all -@scripting -xtrim", r"must have ~streamalign:default:\* \+eval \+xtrim$"),
        ("--user default on nopass ~other:* +@all", r"must have ~streamalign:default:\*"),
        ("--cluster-enabled yes --cluster-port PORT", "Cluster is not supported"),
    ],
)
def test_a_redis_that_cannot_keep_a_log_is_refused_with_the_fix(make_node, make_redis, options, fix):
    server = make_redis(*options.replace("PORT", str(free_port())).split())
    with pytest.raises(ConfigError, match=fix):
        make_node(redis_url=server.url).start()
    assert server.client.dbsize() == 0


def test_a_replica_a_sentinel_and_an_old_redis_are_refused(make_node, make_redis, redis_server, tmp_path, monkeypatch):
    follow(replica := make_redis(), redis_server)
    with pytest.raises(ConfigError, match="read-only replica"):
        make_node(redis_url=replica.url).start()
    sentinel = Sentinel(tmp_path / "sentinel", redis_server).start()
    with contextlib.closing(sentinel), pytest.raises(ConfigError, match="list that in redis_sentinels"):
        make_node(redis_url=sentinel.url).start()
    monkeypatch.setattr(Client, "info", lambda client: redis.Redis.info(client) | {"redis_version": "6.0.16"})
    with pytest.raises(ConfigError, match=r"6\.0\.16 cannot trim a log; upgrade it to 6\.2"):
        make_node().start()


def test_an_old_program_on_the_path_is_passed_over(make_node, tmp_path, monkeypatch):
    (old := tmp_path / "redis-server").write_text('#!/bin/sh\n[ "$1" = --version ] && echo "Redis server v=6.0.16"\n')
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert shutil.which("redis-server") == str(old)
    assert make_node(redis_url=None).start().learn(["a"])["status"] == "applied"


def test_the_commands_that_are_checked_are_enough(make_node, make_redis):
    allowed = {f"+{command.split()[0]}" for command in (*requirements.COMMANDS, *requirements.AROUND)}
    server = make_redis("--user", "own", "on", ">secret", "~streamalign:default:*", *allowed)
    url = server.url.replace("//", "//own:secret@")
    node = make_node(redis_url=url, role="learner", checkpoint_updates=1, report_window=1).start()
    node.registry.create("line", node.learning, "key")
    node.registry.delete("line")
    node.learn(["a", "b"], ["1", "2"])
    for change in (TakeSnapshot("s", 9), Erase(("1",)), Rename("missing", "z"), Restore("s")):
        node.send(change)
    record, kept = node.model.store.record, nodes.recorded(node, 1)
    record.update("labeled", {kept.id: 1})
    assert [each.labeled for each in record.latest()] == [1]
    assert (record.page(Filter(None, "k1", 0, math.inf), 0, 9)[1], record.trim()) == (1, None)
    assert events.newest(node.model.log) != events.START
    assert (node.model.log.reports("failed", 9, 9)[0]["version"], node.model.problem) == (4, None)
    assert node.stop().start().counts() == {"b": 1}
    assert "does not tell whether it fsyncs" in node.registry.warnings[0]


def test_the_documented_acl_is_enough(make_node, make_redis):
    server = make_redis("--user", "default", "on", "nopass", "~streamalign:default:*", "+@all", "-@dangerous", "+info")
    assert make_node(redis_url=server.url).start().learn(["a"])["status"] == "applied"


def test_a_redis_without_fsync_gets_a_warning(make_node, make_redis):
    node = make_node(redis_url=make_redis("--appendfsync", "everysec").url).start()
    assert "lose about the last 2 s" in node.registry.warnings[0]


def test_a_demoted_primary_is_named_and_its_address_is_tried_anew(make_server, make_redis):
    """A link stands in for the name or proxy that a managed Redis moves to its new primary."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        first, second = (make_redis("--unixsocket", f"{folder}/{name}") for name in "ab")
        (address := Path(folder, "primary")).symlink_to("a")
        follow(second, first)
        server = make_server(redis_url=f"unix://{address}", lease_seconds=2).start()
        server.client.learn(*tiny.batch(0), wait=True)
        until(lambda: nodes.keys(first.client).keys() == nodes.keys(second.client).keys())
        second.client.replicaof("no", "one")
        follow(first, second)
        until(lambda: "read only replica" in " ".join(server.client.model().problems))
        assert '\nstreamalign_log_up{model="default"} 0.0' in server.http.get("/metrics").text
        address.unlink()
        address.symlink_to("b")
        assert server.client.learn(*tiny.batch(1), wait=True).version == 2
        until(lambda: not server.client.model().problems)


@pytest.mark.parametrize("scripted", [False, True])
def test_a_connection_that_the_probe_did_not_use_leaves_a_demoted_primary(make_redis, scripted):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        first, second = (make_redis("--unixsocket", f"{folder}/{name}") for name in "ab")
        (address := Path(folder, "primary")).symlink_to("a")
        with connect(f"unix://{address}") as client:

            def write():
                with client.pipeline() as batch:
                    batch.eval("redis.call('SET', KEYS[1], 1)", 1, "key") if scripted else batch.set("key", 1)
                    batch.execute()

            follow(first, second)
            address.unlink()
            address.symlink_to("b")
            with pytest.raises(redis.ResponseError, match="read only replica"):
                write()
            write()
        assert second.client.get("key") == b"1"


def test_only_what_a_replica_has_is_acknowledged_or_learned(make_node, make_redis, redis_server, monkeypatch):
    monkeypatch.setattr("streamalign_server.store.connection._REPLICA_MS", 300)
    node, ticket, replica = make_node(redis_replicas=1).start(), Ticket.of("key"), make_redis()
    log = node.model.log
    for attempt in (lambda: log.append(TakeSnapshot("s", 9), ticket, 1 << 30), lambda: log.find(ticket)):
        with pytest.raises(redis.ConnectionError, match="0 replicas have its writes"):
            attempt()
    assert "redis_replicas asks for 1" in node.work().model.problem
    assert (node.model.current.version, log.floor) == (0, 0)
    follow(replica, redis_server)
    assert until(lambda: node.work().model.current.version) == log.find(ticket) == 1


def test_reports_that_a_failover_lost_are_made_again(make_node, redis_server):
    node = make_node().start()
    node.learn(["a"])
    with mock.patch.object(node, "work"):
        node.learn(["b"])
    kept = {key: redis_server.client.dump(key) for key in map(node.model.log.key, ("meta", "reports"))}
    node.work()
    for key, value in kept.items():
        redis_server.client.restore(key, 0, value, replace=True)
    node.learn(["c"])
    assert [each["status"] for each in node.work().model.log.reports(None, 9, 9)] == ["applied"] * 3
    assert (node.counts(), node.model.log.position().queued_bytes) == (dict.fromkeys("abc", 1), 0)


def test_a_failover_by_sentinel_loses_nothing(tmp_path, bundle_dir):
    assert failovers.run(tmp_path, bundle_dir, count=1, seed=1)["crash_ahead_of_the_replica"] == 1
