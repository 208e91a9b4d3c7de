"""A learner that cannot work makes room for one that can."""

import shutil
from unittest import mock

import pytest

from streamalign_server.writer.attempts import LOW_MEMORY
from streamalign_server.writer.reading import ImageReader
from tests.support.processes import until


def test_a_copied_directory_does_not_block_the_original(make_node, tmp_path):
    original = make_node(checkpoint_updates=1).start()
    original.registry.create("line", original.learning, "")
    original.learn(["a"])
    shutil.copytree(original.data_dir, tmp_path / "copy")
    for label in "bcdef":
        original.learn([label])
    original.stop()
    copy = make_node(data_dir=tmp_path / "copy").start()
    assert "gap" in copy.model.problem
    assert original.start().learn(["g"])["status"] == "applied"

    assert copy.hosted("line").has_lease
    copy.hosted("line").store.lease.renew(copy.registry.client)
    assert original.learn(["x"], model="line")["status"] == "applied"
    until(lambda: not copy.work().model.problem)
    assert [*copy.counts()] == [*"abcdefg"]


def test_a_handover_amid_an_entry_is_no_crash_of_that_entry(make_node, redis_server):
    first, second = (make_node(role="learner").start() for _ in range(2))
    line = first.registry.create("line", first.learning, "")
    apply, crashes = line.engine.apply, line.log.key("crashes")
    redis_server.client.hset(crashes, 1, 1)  # one real crash, so that another would make the next attempt save memory

    def handing_over(*arguments):
        redis_server.client.delete(first.model.log.key("lease"))
        assert second.work().model.has_lease
        line.store.lease.renew(first.registry.client)
        return apply(*arguments)

    with mock.patch.object(line.engine, "apply", handing_over):
        assert first.learn(["a"], model="line")["status"] == "queued"
    assert redis_server.client.hgetall(crashes) == {b"1": b"1"}
    assert (second.work().counts("line"), LOW_MEMORY in line.log.report(1)) == ({"a": 1}, False)


@pytest.mark.parametrize("place", ["streamalign.model.learn.Learn.apply", "streamalign.model.engine.Engine.solve"])
def test_a_device_that_has_failed_for_good_ends_the_lease_and_blames_no_batch(make_node, place):
    first, standby = (make_node(role="learner").start() for _ in range(2))
    error = RuntimeError("CUDA error: an illegal memory access was encountered")
    with mock.patch(place, side_effect=error), mock.patch.object(first.model.engine, "encode", side_effect=error):
        assert first.learn(["a"])["status"] == "queued"
        assert "illegal memory access" in first.work().registry.unfit
    assert (standby.work().counts(), standby.model.log.position().trouble) == ({"a": 1}, "")


def test_a_device_that_is_out_of_memory_is_waited_for(make_node):
    node = make_node().start()
    with mock.patch.object(node.model.engine.backbone, "features", side_effect=RuntimeError("CUDA out of memory")):
        node.learn(["a"])
        assert (node.work().registry.unfit, "paused by its device" in node.model.problem) == (None, True)
    assert node.work().counts() == {"a": 1}


def test_a_learner_whose_disk_keeps_failing_hands_over(make_node, tmp_path):
    first = make_node(role="learner", image_store=str(tmp_path / "shared"), lease_seconds=0.2).start()
    with mock.patch.object(ImageReader, "pixels", side_effect=OSError(5, "Input/output error")):
        first.learn(["a"])
        assert first.model.has_lease
        until(lambda: not first.work().model.has_lease)
    assert make_node(role="learner", image_store=str(tmp_path / "shared")).start().counts() == {"a": 1}
