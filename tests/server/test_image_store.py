"""Each file is kept once, as it was sent, for as long as something names it."""

import asyncio
import shutil
from dataclasses import replace

import fsspec
import pytest

from streamalign import storage
from streamalign.export import Export
from streamalign.model.changes import Delete, Retract
from streamalign_server.errors import LogError, MissingImageError
from streamalign_server.messages import ChangeOptions
from streamalign_server.models.calls import Calls
from streamalign_server.models.service import Service
from streamalign_server.problems import translate
from streamalign_server.store.entries import DropSnapshot, Restore, TakeSnapshot
from streamalign_server.store.sweep import Swept
from tests.support import nodes


def digests(*seeds):
    return {*map(nodes.digest, seeds)}


def test_a_file_is_kept_once_and_no_entry_or_checkpoint_holds_it(make_node, redis_server):
    node = make_node().start()
    node.learn(["a", "a", "b"], ["one", "two", "three"], [1, 1, 2])
    node.send(TakeSnapshot("then", 9))
    assert node.counts() == {"a": 2, "b": 1}
    files = [path.read_bytes() for path in node.stop().data_dir.rglob("*") if path.is_file()]
    assert [each for each in files if nodes.png(1)[100:200] in each] == [nodes.png(1)]
    assert not any(nodes.png(1)[100:200] in each for each in nodes.contents(redis_server.client))


def test_a_full_store_loses_the_largest_classes_oldest_images(make_node):
    room = sum(len(nodes.png(seed)) for seed in (1, 2, 8, 9, 10)) + 100
    node = make_node(archive_bytes=room, checkpoint_updates=1).start()
    node.learn(["rare"] * 2, seeds=[1, 2])
    for seed in range(3, 11):
        node.learn(["common"], seeds=[seed])
    for name in "abc":  # until no replay needs the last batches
        node.send(TakeSnapshot(name, 9))
    assert (node.stored(), node.counts()) == (digests(1, 2, 8, 9, 10), {"rare": 2, "common": 8})
    swept = Swept.of(node.model.log.position().notes)
    assert (swept.is_full, sum(swept.missing.values())) == (True, 5)


def test_a_little_more_room_lets_the_files_come_again_and_the_snapshots_give_way_first(make_node):
    size = max(len(nodes.png(seed)) for seed in range(1, 7))
    node = make_node(archive_bytes=4 * size, erase_seconds=0).start()
    node.learn(["gone", *"aaaaa"], seeds=range(1, 7))
    for change in (TakeSnapshot("before", 9), Delete("gone")):
        node.send(change)
    assert (node.stored(), len(nodes.described(node).warnings)) == (digests(3, 4, 5, 6), 1)
    described = nodes.described(node.stop().start(archive_bytes=5 * size))
    assert (described.images.lacking, described.warnings) == (1, [])


def test_the_crops_of_one_file_count_its_bytes_once(make_node):
    node = make_node().start()
    entry, *others = node.batch(["a", "b", "c"], seeds=[1, 1, 2])
    images = [*(replace(entry.images[0], crop=(0, 0, right, 1)) for right in (0.5, 1)), entry.images[2]]
    node.send(replace(entry, images=tuple(images), files=[each.file for each in images]), *others)
    described = nodes.described(node).images
    assert (described.count, described.bytes) == (3, len(nodes.png(1)) + len(nodes.png(2)))


def test_without_an_archive_no_file_stays_and_a_restart_keeps_that_choice(make_node):
    node = make_node(erase_seconds=0).start(archive=False)
    node.learn(["a"], seeds=[1])
    node.stop().start().learn(["a"], seeds=[2])
    assert node.stored() == set()
    node.stop().start(thumbnails=True).learn(["a"], seeds=[3])
    (thumbnail,) = node.stored()
    assert node.model.store.images.read(thumbnail)[:2] == b"\xff\xd8"
    assert node.stop().start(archive=True).learn(["a"] * 3, seeds=[1, 2, 3])["skipped"] == [0, 1, 2]
    assert node.stop().start().stored() == digests(1, 2, 3)


def test_a_replay_keeps_the_files_that_its_first_run_kept(make_node):
    node = make_node(erase_seconds=0).start()
    node.learn(["a"], seeds=[1])
    node.kill().start(archive=False).learn(["a"], seeds=[2])
    assert node.stored() == digests(1)


def test_a_sweep_behind_an_earlier_version_spares_new_thumbnails(make_node):
    node = make_node(archive=False, thumbnails=True).start()
    earlier = node.model.writer._current
    node.queue(*node.batch(["a"], seeds=[1]))
    node.model.turn()
    node.model.writer.saver.sweeper.sweep(earlier, "thumbnails")
    assert len(node.stored() - digests(1)) == 1


def test_a_snapshot_keeps_its_pictures_until_it_goes(make_node):
    node = make_node(erase_seconds=0).start()
    node.learn(["cat", "dog"], seeds=[1, 2])
    node.send(TakeSnapshot("before", 9))
    node.learn(["bird"], seeds=[3])
    for change in (TakeSnapshot("safety", 9), Restore("before"), Delete("dog")):
        node.send(change)
    assert node.stop().start().stored() == digests(1, 2, 3)
    node.send(Restore("safety"))
    node.send(node.relearn(image_size=48))
    assert (node.counts(), node.model.engine.framing.size) == ({"cat": 1, "dog": 1, "bird": 1}, 48)
    for change in (Delete("dog"), DropSnapshot("before")):
        node.send(change)
    assert node.stored() == digests(1, 2, 3)
    node.send(DropSnapshot("safety"))
    assert node.stored() == digests(1, 3)


def test_a_retracted_batchs_files_go_once_no_replay_needs_them(make_node):
    node = make_node(checkpoint_updates=1).start()
    node.send(Retract(node.learn(["a"], seeds=[1])["version"]))
    for seed in (2, 3, 4):
        node.learn(["a"], seeds=[seed])
    assert node.stored() == digests(2, 3, 4)


@pytest.mark.parametrize("place", ["folder", "object store", "redis"])
def test_separate_roles_share_their_images(make_node, tmp_path, redis_server, place):
    image_store = {"folder": str(tmp_path / "shared"), "object store": f"memory://{tmp_path.name}"}.get(place)
    learner, api, standby = (make_node(role=role, image_store=image_store) for role in ("learner", "api", "learner"))
    learner.start()
    api.start().queue(*api.batch(["a", "b"], seeds=[1, 2]))
    learner.work().stop()
    standby.start().send(standby.relearn(image_size=48))
    assert (api.work().counts(), api.model.engine.framing.size) == ({"a": 1, "b": 1}, 48)
    assert api.model.store.images.read(nodes.digest(1)) == nodes.png(1)
    assert any(nodes.png(1) in each for each in nodes.contents(redis_server.client)) == (place == "redis")
    if image_store:
        system, root = fsspec.url_to_fs(image_store)
        assert system.cat_file(f"{root}/{api.model.log.model_id}/{nodes.digest(2)}") == nodes.png(2)
        standby.stop()
        with pytest.raises(LogError, match="give it the same image_store"):
            make_node(role="learner").open().model._work(relearns=False)


def test_a_replica_of_a_single_server_sees_its_images(make_node):
    single = make_node().start()
    single.learn(["a"], seeds=[1])
    api = make_node(role="api").start()
    single.learn(["a"], seeds=[2])
    single.stop()
    assert [api.model.store.images.read(nodes.digest(seed)) for seed in (1, 2)] == [nodes.png(1), nodes.png(2)]


def test_a_queued_batch_whose_file_is_damaged_fails_alone(make_node):
    node = make_node().open()
    first, second = (node.queue(*node.batch(["a"], seeds=[seed])) for seed in (1, 2))
    (node.data_dir / "images" / nodes.digest(1)).write_bytes(nodes.png(1)[:-1])
    reports = [*map(node.work().model.log.report, (first, second))]
    assert [each["status"] for each in reports] == ["failed", "applied"]
    assert "is not in the image store, or is damaged" in reports[0]["error"]
    with pytest.raises(MissingImageError) as refusal:
        asyncio.run(Calls(Service(node.registry), node.model).retry(first, ChangeOptions()))
    assert translate(refusal.value, node.registry.settings).problem.status == 404  # a client would repeat a 503


def test_a_backup_and_a_copy_of_the_images_can_relearn(make_node, bundle, tmp_path):
    node = make_node({"method": "guarded"}).start()
    node.learn([*"abcd"] * 12, seeds=range(1, 49))
    state, config = node.model.writer._current.state, node.model.engine.config
    light, backup = (Export.of(bundle, config, state, is_backup, "fp32") for is_backup in (False, True))
    trunk_output = state.held_out[0].hidden.numpy().tobytes()[:200]
    assert [trunk_output in storage.dumps(each) for each in (light, backup)] == [False, True]
    (tmp_path / "backup").write_bytes(storage.dumps(backup))
    shutil.copytree(node.data_dir / "images", tmp_path / "restored/images")
    restored = make_node({"method": "guarded"}, data_dir=tmp_path / "restored", name="restored")
    restored.start(from_export=tmp_path / "backup").send(restored.relearn(image_size=48))
    assert (restored.counts(), restored.model.engine.framing.size) == (node.counts(), 48)
