"""A full disk is named, loses nothing and stops no prediction. The fault runs fill it at random moments too."""

import contextlib
import errno
import sys
import tempfile
from unittest import mock

import pytest

from streamalign.errors import ConfigError, StorageError
from streamalign.model.changes import Rename
from streamalign_server import disk as disks
from streamalign_server.store.embedded import binaries
from streamalign_server.store.entries import Restore, TakeSnapshot
from tests.support import tiny
from tests.support.disks import SmallDisk
from tests.support.processes import is_gone, until

PROBES = tiny.batch(999, noise=120)[0]
# The command on a machine whose temporary folder lies on the same disk.
ONE_DISK = "import tempfile as t; t._candidate_tempdir_list = lambda: ['{}']; import streamalign_cli.__main__"


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(SmallDisk(tmp_path / "disk", 64)) as small:
        if not small.is_mounted:
            pytest.skip("mounting a small disk needs root")
        yield small


def send(server, number):
    images, labels = tiny.batch(number, size=20)
    files, key = [("images", each) for each in images], {"Idempotency-Key": str(number)}
    return server.http.post("/learn?wait=true", files=files, data={"labels": labels}, headers=key)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_server_predicts_on_a_full_disk_and_after_a_restart_there(make_server, disk, redis_server, is_external):
    url = redis_server.url if is_external else None
    server = make_server(data_dir=disk.path / "data", checkpoint_updates=4, redis_url=url)
    (server.folder / "output.log").symlink_to(disk.path / "output.log")
    assert all(send(server.start() if not number else server, number).status_code == 200 for number in range(15))
    before, named = server.client.predict(PROBES), f"No space left on the disk of {server.data_dir}; make room there"
    with (disk.path / "output.log").open("ab") as output:
        output.write(b"\n" * (-output.tell() % 4096))  # so that not even a line of the log has room

    for is_restarted in (False, True):
        disk.fill()
        if is_restarted:
            server.kill()
            until(lambda: all(map(is_gone, server.descendants)))
            disk.fill()
            if not is_external:
                server.forked, server.program = False, [sys.executable, "-c", ONE_DISK.format(disk.path)]
            server.start(new_log=True)
        refused = send(server, 15)
        assert (refused.status_code, refused.json()["code"], named in refused.text) == (503, "disk_full", True)
        assert named in " ".join(server.client.model().problems)
        assert server.client.predict(PROBES) == before
        assert named in server.client.predict(PROBES, keep=True).warnings[0]
    redis_process = server.embedded_redis()

    disk.make_room()
    until(lambda: send(server, 15).status_code == 200)
    until(lambda: not server.client.model().problems)
    assert server.embedded_redis() == redis_process
    assert (server.client.model().samples, [*server.data_dir.rglob("*damaged")]) == (320, [])


@pytest.mark.parametrize("program", [0, -1], ids=["redis", "valkey"])
def test_every_model_is_replayed_with_no_write(make_node, disk, monkeypatch, program):
    monkeypatch.setattr("streamalign_server.store.embedded.binaries", lambda: [binaries()[program]])
    node = make_node(data_dir=disk.path / "data", redis_url=None).start()
    node.registry.create("line", node.learning, "")
    node.learn(["x", "y"], model="line")
    node.learn(["a", "b"])
    for change in (TakeSnapshot("s", 9), Rename("a", "wrong"), Rename("missing", "z"), Restore("s")):
        node.send(change)
    node.learn(["c"])
    node.queue(*node.batch(["queued"]))
    node.kill()
    disk.fill()

    node.start()
    assert ([*node.counts()], [*node.counts("line")]) == ([*"abc"], [*"xy"])
    assert node.model.problem.startswith("No space left")
    assert node.registry.client.config_get("appendfsync") == {"appendfsync": "no"}
    disk.make_room()
    until(lambda: "queued" in node.work().counts())
    assert (node.model.problem, node.registry.client.config_get("appendfsync")) == (None, {"appendfsync": "always"})


def test_a_first_start_names_the_disk(make_node, disk):
    node = make_node(data_dir=disk.path / "data", redis_url=None, new_log=True)
    for left in (0, 4096, 8192, 1 << 20):
        disk.fill(left)
        with pytest.raises(ConfigError, match=r"^No space left on the disk of .*; make room there, and start again$"):
            node.start()
        disk.make_room()
    assert (node.start().learn(["a"])["status"], [*node.data_dir.rglob("*damaged")]) == ("applied", [])


def test_images_leave_room_for_a_model_to_be_deleted(make_node, disk):
    node = make_node(data_dir=disk.path / "data", redis_url=None).start()
    node.registry.create("line", node.learning, "")
    (node.hosted("line").store.folder.images).mkdir()
    (node.hosted("line").store.folder.images / ("0" * 64)).write_bytes(bytes(8 << 20))
    disk.fill(left=7 << 20)
    with pytest.raises(disks.FullError):
        node.model.store.require_room()
    node.registry.delete("line")
    node.work().model.store.require_room()


def test_a_quota_counts_as_a_full_disk(tmp_path):
    with mock.patch.object(tempfile, "TemporaryFile", side_effect=OSError(errno.EDQUOT, "Disk quota exceeded")):
        assert not disks.has_room(tmp_path, tries=True)
    assert disks.has_room(tmp_path, tries=True)


def test_what_the_system_refuses_is_not_taken_for_damage(make_node):
    node = make_node(redis_url=None).start()
    node.learn(["a"])
    (path,) = (node.kill().data_dir / "redis").rglob("*.incr.aof")
    kept = path.replace(node.data_dir / "kept")
    path.symlink_to(path.name)  # it cannot be opened, even by root
    with pytest.raises(StorageError, match="symbolic links") as refusal:
        node.start(new_log=True)
    assert "--new-log" not in str(refusal.value)
    kept.replace(path)
    assert node.start().counts() == {"a": 1}
