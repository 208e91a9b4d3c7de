"""Names, sure labels, review and compare, through a real server."""

import json

import pytest
import torch

from streamalign_client import ServerError
from streamalign_server.store import entries
from tests.support import tiny
from tests.support.processes import command, until


@pytest.fixture(scope="module")
def server(make_shared_server, bundle_dir):
    server = make_shared_server(bundles=json.dumps({"tiny": str(bundle_dir)})).start()
    for number in range(4):
        server.client.learn(*tiny.batch(number, size=32), names=[f"{number}-{row}" for row in range(32)], wait=True)
    return server


def test_sure_labels_examples_features_and_duplicates(server):
    client = server.client
    known, strange = client.predict([tiny.png(1, 1), tiny.png(9)], examples=5, features=True).predictions
    assert (known.sure_label, strange.sure_label, len(known.features)) == ("k1", None, 64)
    assert (len(known.examples), known.examples[0].name) == (5, "0-1")
    assert client.model().coverage > 0.9
    assert "streamalign_sure_ratio" in server.http.get("/metrics").text
    client.change_settings(target_precision=0.9999, wait=True)
    assert (client.model().coverage, client.predict([tiny.png(1, 1)]).predictions[0].sure_label) == (0, None)
    client.change_settings(target_precision=0.95, wait=True)

    twins = client.learn([tiny.png(12, seed, noise=1) for seed in range(2)], ["k0", "k1"], ["a", "b"], wait=True)
    first, second, *_ = client.samples(duplicates=True).samples
    assert ({first.id, second.id}, first.group, second.group) == ({"a", "b"}, 1, 1)
    client.retract(twins.version, wait=True)
    with pytest.raises(ServerError, match="siglip") as refusal:
        client.add_classes(["leek"])
    assert (refusal.value.status, client.model().reads_text) == (409, False)


def test_review_is_varied_and_pure_and_nothing_blocks_it(server):
    client, kinds = server.client, [kind for kind in (5, 6, 7) for _ in range(8)] + [0, 1, 2, 3] * 4
    held = client.predict([tiny.png(kind, 700 + row) for row, kind in enumerate(kinds)], keep=True).predictions
    kind_of = {each.id: kind for each, kind in zip(held, kinds, strict=True)}

    def groups(**options):
        return [[image.id for image in each.images] for each in client.review(**options)]

    assert {kind_of[id_] for [id_] in groups(images=3)} == {5, 6, 7}
    first, second, *rest = every = groups(limit=100)
    assert [len({kind_of[id_] for id_ in each}) for each in every] == [1] * len(every)
    assert (len(first), len(second), groups(limit=2, offset=2)) == (8, 8, rest[:2])
    client.skip(first)
    client.discard(second)
    after = [id_ for each in groups(limit=100) for id_ in each]
    assert (set(after[-8:]), len(after), set(after) & set(second)) == (set(first), 32, set())
    with pytest.raises(ServerError, match="never existed"):
        client.skip(["0" * 32])


def test_compare_tries_each_size_on_the_kept_images(server):
    options = ("--url", server.url, "--bundle", "tiny", "--image-size", 16, "--images", 60)
    rows = json.loads(command("compare", *options, "--json").stdout)
    assert [(row["bundle"], row["image_size"], row["current"]) for row in rows] == [
        ("tiny", 32, True),
        ("tiny", 16, False),
    ]
    [best] = [row for row in rows if row["best"]]
    assert best["accuracy"] == max(row["accuracy"] for row in rows) > 0.9
    assert min(row["milliseconds"] for row in rows) > 0
    with pytest.raises(ServerError, match="no bundle named"):
        server.client.compare(["../small"])
    server.client.create_model("empty")
    assert "needs 20 kept images" in server.http.post("/models/empty/compare", json={}).text
    server.client.stop_comparing()
    until(lambda: server.client.comparison().status == "none")


def test_names_outlive_a_restart_and_a_bundle_that_cannot_read(make_node, bundle, bundle_dir, tmp_path):
    tiny.reading_text(bundle).save(tmp_path / "reader")
    node = make_node(bundle=tmp_path / "reader", bundles={"plain": bundle_dir}).start()
    assert node.send(entries.AddClasses(("a", "b", "c"), torch.eye(64)[:3]))["new_classes"] == ["a", "b", "c"]
    node.learn(["b", "d"])
    assert node.kill().start().solution().labels == ["b", "d", "a", "c"]
    node.send(node.relearn(bundle_id=bundle.manifest.id))
    assert (node.solution().labels, node.solution().waiting_names) == (["b", "d"], 2)
    assert node.send(entries.AddClasses(("e",), torch.eye(64)[:1]))["status"] == "failed"
    node.send(node.relearn(bundle_id="0" * 16))
    assert torch.equal(node.solution().views["text"]["vectors"][2:], torch.eye(64)[[0, 2]])
