"""A model takes another bundle or other settings from its kept images."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from streamalign.bundle import read_manifest
from streamalign.config import LearningConfig
from streamalign.errors import ConfigError, RefusedError
from streamalign.memory.sample_ids import key_of
from streamalign.model.changes import Configure, Delete, Erase, Merge, Relabel, Rename, Retract
from streamalign_client import ServerError
from streamalign_server import rebuild
from streamalign_server.messages import ChangeOptions
from streamalign_server.models.calls import Calls
from streamalign_server.models.service import Service
from streamalign_server.store.entries import CancelRelearn, DropSnapshot, Learn, Restore, TakeSnapshot
from streamalign_server.store.identity import Setup
from streamalign_server.writer import saving
from tests.support import nodes, tiny
from tests.support.processes import command, until

CORRECTIONS = (Erase(("0", "70")), Relabel(("1", "71"), ("e", "a")), Merge("c", "d"), Rename("a", "z"), Retract(2))


def teach(node, numbers, model=None):
    for number in numbers:
        seeds = range(16 * number, 16 * number + 16)
        node.learn([*"abcd"] * 4, [*map(str, seeds)], seeds, model)


def features(node, model=None):
    return {id_: row for page in node.solution(model).pages for id_, row in zip(page.ids, page.features, strict=True)}


def assert_equal_samples(node, other, model=None):
    assert node.counts() == other.counts(model)
    torch.testing.assert_close(features(node), features(other, model), rtol=1e-4, atol=1e-5)


def test_it_follows_labels_and_corrections_through_a_crash_and_ends_as_if_it_had_always_been_so(
    make_node, other_bundle_dir
):
    node, always = make_node(bundles={"other": other_bundle_dir}), make_node(bundle=other_bundle_dir, name="always")
    for each in (node, always):
        teach(each.start(checkpoint_updates=2), range(5))
    node.queue(node.relearn(bundle_id=read_manifest(other_bundle_dir).id))
    for change in (*CORRECTIONS, Configure({"unknown_rate": 0.2})):
        node.queue(change)
        always.send(change)
    for _ in range(4):
        node.model.turn()
    assert 0 < len(node.model.writer._current.relearning.done) < 80
    teach(always, [5])
    teach(node.open(), [5])
    assert_equal_samples(node, always)
    assert (node.solution().classes.ids.keys(), node.solution().settings) == ({*"abcdez"}, {"unknown_rate": 0.2})
    assert node.learn(["a"], ["0"], [0])["withheld"] == [0]
    assert_equal_samples(node.start(), always)  # with the settings that it began with
    assert node.registry.create("later", {}, "").engine.backbone is node.model.engine.backbone


def test_a_snapshot_is_the_way_back_and_a_cancel_changes_nothing(make_node):
    node = make_node({"method": "guarded"}).start()
    teach(node, range(2))
    before = features(node)
    node.send(TakeSnapshot("before", 9))
    node.queue(node.relearn(image_size=48))
    node.queue(node.relearn(image_size=64))
    assert node.send(CancelRelearn())["status"] == "applied"
    assert "relearning already" in node.model.log.report(5)["error"]
    torch.testing.assert_close(features(node), before, rtol=0, atol=0)

    node.send(node.relearn(region=(0, 0, 0.5, 1), method="memory"))
    assert (node.model.engine.config.method, torch.allclose(features(node)["0"], before["0"])) == ("memory", False)
    node.send(Restore("before"))
    assert (node.start().model.engine.config.method, node.model.engine.config.region) == ("guarded", None)
    torch.testing.assert_close(features(node), before, rtol=0, atol=0)


def test_models_that_agree_share_a_trunk_which_is_freed_with_the_last(make_node, other_bundle_dir):
    node = make_node(bundles={"other": other_bundle_dir}, max_trunks=3).start()
    trunks, create = node.registry.engines.backbones, node.registry.create
    for name, learning in {"same": {}, "wide": {"bundle": "other"}, "large": {"image_size": 64}}.items():
        create(name, tiny.LEARNING | learning, "")
    assert (len(trunks), node.hosted("same").engine.backbone) == (3, node.model.engine.backbone)
    with pytest.raises(RefusedError, match=r"max_trunks \(3\)"):
        create("fourth", tiny.LEARNING | {"image_size": 48}, "")
    with pytest.raises(ConfigError, match=r"no bundle named .*; use small"):
        create("path", {"bundle": other_bundle_dir.name}, "")
    node.registry.delete("wide")
    teach(node.work(), [0], "large")
    node.send(node.relearn("large", image_size=tiny.SIZE), "large")
    gc.collect()
    assert len(trunks) == 1


def test_a_server_relearns_while_it_serves_and_its_replica_gets_the_bundle(
    make_server, other_bundle_dir, redis_server, tmp_path
):
    bundles = f'{{"other": "{other_bundle_dir}"}}'
    learner = make_server(role="learner", redis_url=redis_server.url, bundles=bundles, archive=False).start()
    api = make_server(role="api", redis_url=redis_server.url, bundle=None).start()
    client, folder = api.client, tiny.write_classes(tmp_path / "photos")
    assert command("learn", folder, "--url", api.url).returncode == 0
    with pytest.raises(ServerError, match="serve it with --archive, and teach its files again"):
        client.relearn({"bundle": "other"})
    learner.stop()
    learner.start(archive=True)
    until(lambda: client.model().images.keep == "files")
    assert [(each.samples, each.images) for each in client.plan_relearn({}).lacking] == [(10, 0)] * 4
    with pytest.raises(ServerError, match=r"'k0' has 0 of 10.*Teach the same files again"):
        client.relearn({"bundle": "other"})
    assert command("learn", folder, "--url", api.url).returncode == 0
    until(lambda: not client.model().images.lacking)

    with ThreadPoolExecutor(1) as pool:
        relearning, number = pool.submit(command, "relearn", "--bundle", "other", "--url", api.url), 0
        while not relearning.done():
            version = client.learn(*tiny.batch(number := number + 1, size=1), wait=True).version
            assert client.predict([tiny.png(2, 99)], min_version=version).predictions[0].label == "k2"
    done = relearning.result()
    assert done.returncode == 0, done.stderr
    model = client.model()
    assert (model.learning["bundle"], model.samples, model.relearning) == ("other", 40 + number, None)
    client.restore(done.stdout.split()[-1], wait=True)
    assert client.model().bundle["id"] != model.bundle["id"]


def test_samples_without_an_image_stop_it_unless_gaps_are_allowed(make_node):
    node = make_node().start()
    node.learn(["a", "a", "b"], seeds=[1, 2, 3])
    for seed in (2, 3):
        (node.data_dir / "images" / nodes.digest(seed)).write_bytes(b"damaged")
    node.send(node.relearn(image_size=48))
    assert "'a' has 1 of 2, 'b' has 0 of 1" in node.model.current.serving.published.gave_up
    assert (node.counts(), node.model.engine.framing.size) == ({"a": 2, "b": 1}, tiny.SIZE)
    node.send(node.relearn(image_size=48, allow_gaps=True))
    assert (node.counts(), node.model.engine.framing.size) == ({"a": 1}, 48)
    assert node.learn(["a", "a", "b"], seeds=[1, 2, 3])["skipped"] == [0]


def test_a_rebuild_has_the_queue_too_and_leaves_its_source_as_it_is(make_node, tmp_path):
    node, always = make_node(redis_url=None).start(), make_node({"image_size": 48}).start()
    node.registry.create("line", node.learning, "")
    teach(node, range(5), "line")
    teach(always, range(5))
    for change in (*CORRECTIONS, Delete("b")):
        node.queue(change, "line")
        always.send(change)
    before = nodes.files(node.kill().data_dir)
    with pytest.raises(ConfigError, match=r"no model named 'lime'; it has \['line'\]"):
        node.rebuilt(tmp_path / "new", model="lime")
    node.rebuilt(tmp_path / "new", {"image_size": 48}, model="line")
    assert nodes.files(node.data_dir) == before
    assert_equal_samples(make_node(data_dir=tmp_path / "new", name="new").start(), always)


def test_a_rebuild_without_the_log_says_what_it_needs(make_node, tmp_path):
    node = make_node(checkpoint_updates=2).start()
    teach(node, range(3))
    with pytest.raises(ConfigError, match=r"the last 1 versions .* give its --redis-url, or .* --allow-gaps"):
        nodes.rebuilt(node.data_dir, tmp_path / "new")
    assert nodes.rebuilt(node.data_dir, tmp_path / "part", allow_gaps=True).samples == 32
    assert node.rebuilt(tmp_path / "whole").samples == 48


def test_a_file_that_replaces_old_pixels_meanwhile_is_learned_and_kept(make_node):
    node, always = make_node().start(), make_node({"image_size": 48}, name="always").start()
    node.send(Learn(nodes.images(range(16)) // 2, [*"abcd"] * 4, [*map(str, range(16))]))  # as format 2 logged it
    teach(node, [1, 2])
    teach(always, range(3))
    node.queue(node.relearn(image_size=48))
    node.model.turn()
    teach(node, [0])
    assert_equal_samples(node, always)
    assert node.stop().start().model.writer._current.state.sources.find([key_of("0")])[key_of("0")].image.form == "file"


def test_a_setting_that_was_still_queued_outlasts_the_switch(make_node):
    node = make_node().start()
    teach(node, [0])
    node.send(Configure({"unknown_rate": 0.2}))
    node.queue(Configure({"class_prior": "observed"}))
    asked = {"image_size": 48, "unknown_rate": 0.3}
    asyncio.run(Calls(Service(node.registry), node.model).relearn(asked, False, ChangeOptions()))
    assert nodes.described(node.work()).learning.items() >= (asked | {"class_prior": "observed"}).items()


def test_the_switch_does_not_write_beside_another_checkpoint(make_node):
    node, began, wrote = make_node(checkpoint_seconds=1e6).start(), threading.Event(), threading.Event()
    teach(node, [0])
    node.queue(node.relearn(image_size=48))
    for _ in range(2):
        node.model.turn()
    other = saving._thread.submit(lambda: began.wait(60) and wrote.wait(0.3))
    applier, saves = node.model.writer._applier, node.model.store.saves
    apply, write = applier.apply, saves.write
    applier.apply = lambda *arguments: (apply(*arguments), began.set())[0]
    saves.write = lambda *arguments: (wrote.set(), write(*arguments))
    node.work()
    assert (other.result(), wrote.is_set(), node.model.engine.framing.size) == (False, True, 48)


def test_a_rebuild_beside_a_server_that_learns_refuses_what_the_server_would(make_node, tmp_path):
    node, newest = make_node(redis_url=None).start(), rebuild._newest
    teach(node, [0])
    node.queue(Rename("a", "z"))
    node.queue(Delete("b"), if_version=1)
    with mock.patch.object(rebuild, "_newest", lambda *arguments: (newest(*arguments), teach(node, [1]))[0]):
        assert nodes.counts(node.rebuilt(tmp_path / "new")) == dict.fromkeys("zbcd", 4)


def test_a_replica_gets_the_features_of_another_bundle_of_the_same_size(make_node, other_bundle_dir):
    node, api = (make_node(role=role, bundles={"other": other_bundle_dir}).start() for role in ("learner", "api"))
    teach(node, [0])
    api.work()
    node.send(node.relearn(bundle_id=read_manifest(other_bundle_dir).id))
    assert_equal_samples(api.work(), node)


def test_a_bundle_leaves_the_disk_once_no_replay_or_snapshot_needs_it(make_node, bundle, other_bundle_dir):
    def is_kept():
        gc.collect()
        return (node.work().data_dir / "bundles" / other).exists()

    node, other = make_node(bundles={"other": other_bundle_dir}).start(), read_manifest(other_bundle_dir).id
    node.learn(["a", "b"])
    node.queue(node.relearn(bundle_id=other))
    node.send(CancelRelearn())
    assert is_kept()  # a restart would replay both entries
    node.start(erase_seconds=0)
    assert not is_kept()

    node.send(node.relearn(bundle_id=other))
    node.send(TakeSnapshot("other", 9))
    node.send(node.relearn(bundle_id=bundle.manifest.id))
    node.send(Delete("b"))
    assert is_kept()
    node.send(DropSnapshot("other"))
    assert (is_kept(), node.start(bundles={}).counts()) == (False, {"a": 1})


def test_the_snapshots_before_relearnings_make_way_for_each_other_and_take_no_named_ones_place(make_node):
    node = make_node().start()
    for name, most in [*((f"before-relearn-{number}", 2) for number in range(3)), ("mine", 1), ("before-relearn-9", 2)]:
        assert node.send(TakeSnapshot(name, most))["status"] == "applied"
    assert "max_snapshots (1)" in node.send(TakeSnapshot("second", 1))["error"]
    names = [each.name for each in node.start().model.current.serving.published.snapshots]
    assert names == ["before-relearn-2", "mine", "before-relearn-9"]


@pytest.mark.parametrize("asked", [{"method": "streamalign"}, {"adapt_blocks": 2}, {"good": ["ok"]}], ids=str)
def test_defaults_follow_what_is_asked_for_and_chosen_values_stay(asked):
    assert Setup.of("a", LearningConfig()).changed(asked, None) == Setup.of("a", LearningConfig(**asked))
    assert Setup.of("a", LearningConfig(alpha=0.3)).changed(asked, None).config.alpha == 0.3
