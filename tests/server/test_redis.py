"""Redis as people run it: old, restricted, replicated and failing over."""

import contextlib
import itertools
import math
import os
import re
import shlex
import shutil
import tempfile
import traceback
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import psutil
import pytest
import redis

from streamalign.errors import ConfigError
from streamalign.model.changes import Erase, Rename
from streamalign_server.messages import Filter
from streamalign_server.store import events, requirements
from streamalign_server.store.connection import Client, connect
from streamalign_server.store.embedded import binaries
from streamalign_server.store.entries import Restore, TakeSnapshot
from streamalign_server.store.tickets import Ticket
from tests.support import failovers, nodes, tiny
from tests.support.processes import RedisServer, Sentinel, free_port, until

NO_EVICTION = ("CONFIG", "SET", "maxmemory-policy", "noeviction")


@pytest.fixture
def make_redis(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def make(*options, binary=None):
            options = ("--repl-diskless-sync-delay", "0", *options)
            server = RedisServer(tmp_path_factory.mktemp("redis"), *options, binary=binary)
            return stack.enter_context(contextlib.closing(server.start()))

        yield make


def follow(replica, primary):
    replica.client.replicaof("127.0.0.1", primary.port)
    until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    until(lambda: primary.client.incr("sent") and primary.client.wait(1, 100))


def acl(*rules):
    return "ACL", "SETUSER", "default", *rules


@pytest.mark.parametrize(
    ("options", "advice", "fix"),
    [
        ("--maxmemory-policy allkeys-lru", "set it to noeviction", NO_EVICTION),
        ("--maxmemory-policy volatile-lru --maxmemory 4gb", "set it to noeviction", NO_EVICTION),
        ("--appendonly no --appendfsync everysec", "no append-only file, so a crash would lose", None),
        ("--appendfsync no", "answers before it fsyncs", None),
        (
            "--user default on nopass ~* +@all -@dangerous +acl",
            r"add \+info",
            acl("+info", "+config|get", "+bgrewriteaof"),
        ),
        (
            "--user default on nopass ~* +@all -eval -xtrim",
            r"have ~streamalign:default:\* \+eval \+xtrim$",
            acl("+eval", "+xtrim"),
        ),
        ("--user default on nopass ~* +@all -bgrewriteaof", r"\+bgrewriteaof$", acl("+bgrewriteaof")),
        (
            "--user default on nopass ~other:* +@all",
            r"must have ~streamalign:default:\*",
            acl("~streamalign:default:*"),
        ),
    ],
)
def test_a_redis_that_cannot_keep_a_log_is_refused_and_the_fix_works(make_node, make_redis, options, advice, fix):
    server = make_redis(*options.split())
    node = make_node(redis_url=server.url)
    with pytest.raises(ConfigError, match=advice) as refusal:
        node.start()
    assert server.client.dbsize() == 0
    named = [("CONFIG", "SET", *each.split()) for each in re.findall("`(.+?)`", str(refusal.value))]
    for command in [fix] if fix else named:
        server.client.execute_command(*command)
    assert node.start().learn(["a"])["status"] == "applied"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--rename-command XTRIM other", "lacks XTRIM; remove their `rename-command`"),
        ("--cluster-enabled yes --cluster-port PORT", "Cluster is not supported"),
    ],
)
def test_a_cluster_and_a_renamed_command_are_refused(make_node, make_redis, options, advice):
    with pytest.raises(ConfigError, match=advice):
        make_node(redis_url=make_redis(*options.replace("PORT", str(free_port())).split()).url).start()


@pytest.mark.parametrize(
    "weak", ["--appendfsync everysec", "--no-appendfsync-on-rewrite yes", "--rename-command CONFIG other"]
)
def test_a_redis_that_may_answer_before_the_fsync_is_waited_for_or_refused(make_node, make_redis, monkeypatch, weak):
    server = make_redis(*weak.split(), binary=binaries()[-1])
    node = make_node(redis_url=server.url).start()
    for label in "abc":
        node.queue(*node.batch([label]))
    waits = server.client.info("commandstats")["cmdstat_waitaof"]["calls"]
    assert (waits, node.work().counts()) == (3, dict.fromkeys("abc", 1))
    assert server.client.info("commandstats")["cmdstat_waitaof"]["calls"] == waits  # the writer knew them to be safe

    info = Client.info
    monkeypatch.setattr(Client, "info", lambda *arguments: info(*arguments) | {"redis_version": "7.0.15"})
    with pytest.raises(ConfigError, match="set `appendonly yes`, `appendfsync always` and"):
        node.start()


def test_no_fsync_means_no_acknowledgement(make_node, make_redis, monkeypatch):
    monkeypatch.setattr("streamalign_server.store.connection._FSYNC_MS", 50)
    server = make_redis("--appendfsync", "no", "--rename-command", "CONFIG", "other", binary=binaries()[-1])
    node = make_node(redis_url=server.url).start()
    with pytest.raises(redis.ConnectionError, match="did not fsync"):
        node.learn(["a"])
    assert ("appendfsync always" in node.work().model.problem, node.model.current.version) == (True, 0)


def test_a_redis_that_stops_keeping_its_file_gets_no_more_labels(make_node, redis_server):
    node = make_node().start()
    redis_server.client.config_set("appendonly", "no")
    node.registry.client.probe("probe")
    with pytest.raises(redis.ConnectionError, match="no append-only file"):
        node.queue(TakeSnapshot("s", 9))
    redis_server.client.config_set("appendonly", "yes")
    node.registry.client.probe("probe")
    assert node.learn(["a"])["version"] == 1


def test_a_managed_redis_does_with_a_replica(make_node, make_redis):
    primary = make_redis("--appendonly", "no", "--rename-command", "CONFIG", "", "--rename-command", "BGREWRITEAOF", "")
    node = make_node(redis_url=primary.url, erase_seconds=0)
    with pytest.raises(ConfigError, match="give it a replica and set redis_replicas = 1"):
        node.start()
    follow(make_redis(), primary)
    node.start(redis_replicas=1).learn(["a", "a"], ["1", "2"])
    assert node.send(Erase(("1",)))["status"] == "applied"
    assert (node.registry.warnings, node.model.log.position().trouble) == ([], "")


def test_a_rewrite_that_fails_after_an_erase_is_made_again(make_node, redis_server, tmp_path, monkeypatch):
    def has_picture():
        with contextlib.suppress(FileNotFoundError):
            return any(nodes.png(1) in path.read_bytes() for path in tmp_path.glob("redis/appendonlydir/*"))
        return True  # Redis is removing its old files

    def is_rewriting():
        return redis_server.client.info("persistence")["aof_rewrite_in_progress"]

    monkeypatch.setattr("streamalign_server.writer.saving._REWRITE_SECONDS", 0)
    node = make_node(role="learner", erase_seconds=0).start()
    node.learn(["a", "a"], ["1", "2"], [1, 2])
    redis_server.client.config_set("rdb-key-save-delay", 1_000_000)
    node.send(Erase(("1",)))
    redis_server.client.config_set("rdb-key-save-delay", 0)
    (child,) = psutil.Process(redis_server.process.pid).children()
    child.kill()
    until(lambda: not is_rewriting())
    assert has_picture()
    until(lambda: node.work() and not is_rewriting() and not has_picture())


def test_a_rewrite_that_is_denied_later_is_named_until_it_is_allowed(make_node, redis_server):
    node = make_node(erase_seconds=0).start()
    node.learn(["a", "a"], ["1", "2"])
    redis_server.client.execute_command(*acl("-bgrewriteaof"))
    node.send(Erase(("1",)))
    assert "refuses BGREWRITEAOF; allow that" in node.model.log.position().trouble
    redis_server.client.execute_command(*acl("+bgrewriteaof"))
    assert node.work().model.log.position().trouble == ""


def test_a_redis_too_small_for_the_images_gets_a_warning(make_node, make_redis, tmp_path):
    node = make_node(redis_url=make_redis("--maxmemory", "1gb").url, role="learner")
    assert "set image_store, raise maxmemory or lower max_queued_bytes" in node.start().registry.warnings[0]
    for fix in ({"max_queued_bytes": 100 << 20}, {"image_store": str(tmp_path / "shared")}):
        assert node.start(**fix).registry.warnings == []


def test_a_redis_that_cannot_rewrite_its_file_gets_a_warning(make_node, make_redis):
    node = make_node(redis_url=make_redis("--rename-command", "BGREWRITEAOF", "").url).start()
    assert "erased images stay in its file" in node.registry.warnings[0]


@pytest.mark.parametrize("password", ["4711/secret", "4711#secret", "sec?ret=4711", "sec[ret@4711", "sec%2Fret4711"])
def test_a_password_may_have_any_character_and_is_never_shown(make_redis, monkeypatch, password):
    monkeypatch.setattr("streamalign_server.store.connection._START_SECONDS", 0)
    server, closed = make_redis(), f"127.0.0.1:{free_port()}"
    server.client.execute_command(*acl(f">{unquote(password)}"))
    for user in ("", "default"):
        with connect(server.url.replace("//", f"//{user}:{password}@") + "/1?client_name=a") as client:
            assert client.client_info()["db"] == 1
    for arguments in (
        [server.url.replace("//", f"//:{password}x@")],
        [f"redis://:{password}@{closed}"],
        [f"redis://:{password}@127.0.0.1:port"],
        [f":{password}@{closed}"],
        [f"redis://:{password}@Images", [f"redis://:{password}@{closed}"]],
    ):
        with pytest.raises(ConfigError) as refusal:
            connect(*arguments)
        shown = "".join(traceback.format_exception(refusal.value)).replace(closed, "")
        assert not re.search(r"4711\b|sec.{0,3}ret", shown)


def test_idle_models_append_next_to_nothing(make_node, redis_server):
    def appended(node):
        before = node.registry.client.info("persistence")["aof_current_size"]
        for _ in range(5):
            node.loop.renew_leases()
            node.work()
        return node.registry.client.info("persistence")["aof_current_size"] - before

    external, embedded = make_node().start(), make_node(redis_url=None).start()
    alone = appended(external)
    for node, number in itertools.product((external, embedded), range(3)):
        node.registry.create(f"line{number}", node.learning, "")
        node.learn(["a"], model=f"line{number}")
    assert 0 < appended(external) == alone < 5 * 200
    assert appended(embedded) == 0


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
    (old := tmp_path / "redis-server").write_text('#!/bin/sh\n[ "$1" = --version ] && echo "Redis server v=6.2.6"\n')
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert shutil.which("redis-server") == str(old)
    assert make_node(redis_url=None).start().learn(["a"])["status"] == "applied"


@pytest.mark.parametrize("is_documented", [False, True])
def test_the_documented_setup_and_the_commands_that_are_checked_are_enough(make_node, make_redis, is_documented):
    pages = "".join(path.read_text() for path in Path(__file__).parents[2].glob("docs/*.md"))
    (setup,) = re.findall(r"```text\n(appendonly.*?)```", pages, re.DOTALL)
    options = [word for line in setup.splitlines() for word in shlex.split(f"--{line}")]
    if not is_documented:
        commands = (*requirements.COMMANDS, *requirements.AROUND, requirements.REWRITE, "config|get")
        options[options.index("+@all") :] = {f"+{command.split()[0]}" for command in commands}
    server = make_redis(*options, binary=binaries()[-is_documented])
    url = server.url.replace("//", "//streamalign:PASSWORD@")
    node = make_node(redis_url=url, role="learner", checkpoint_updates=1, report_window=1, erase_seconds=0).start()
    node.registry.create("line", node.learning, "key")
    node.registry.delete("line")
    node.registry.engines.bundles.exchange()
    node.registry.client.probe("streamalign:default:probe")
    node.loop.renew_leases()
    node.learn(["a", "b"], ["1", "2"])
    for change in (TakeSnapshot("s", 9), Erase(("1",)), Rename("missing", "z"), Restore("s")):
        node.send(change)
    record, kept = node.model.store.record, nodes.recorded(node, 1)
    record.update("labeled", {kept.id: 1})
    assert [each.labeled for each in record.latest()] == [1]
    assert (record.page(Filter(None, "k1", 0, math.inf), 0, 9)[1], record.trim()) == (1, None)
    assert events.newest(node.model.log) != events.START
    assert (node.model.log.reports("failed", 9, 9)[0]["version"], node.model.problem) == (4, None)
    assert (node.model.log.position().trouble, node.registry.warnings) == ("", [])
    assert node.stop().start().counts() == {"b": 1}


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
