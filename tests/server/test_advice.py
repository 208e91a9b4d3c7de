"""Each message that gives advice is provoked, and its advice followed.

Those about Redis, a lost log, a full disk and relearning are followed in the tests of those.
"""

import base64
import io
import re
import secrets
import shutil

import numpy as np
import pytest
from PIL import Image
from starlette.datastructures import Headers

from streamalign.errors import ConfigError, StreamAlignError
from streamalign_server.api.keys import Scope, granted
from streamalign_server.main import listen
from streamalign_server.problems import ProblemError
from streamalign_server.settings import ServerSettings
from tests.support import nodes, tiny

LIMITS = {"max_images": 8, "max_body_bytes": 100_000, "max_snapshots": 1, "max_models": 2, "max_trunks": 1}
LEARNING = {"method": "memory", "retract_window": 4}


@pytest.fixture(scope="module")
def server(make_shared_server):
    server = make_shared_server(LEARNING, archive=False, thumbnails=True, **LIMITS).start()
    refused(server.http.post("/predict", content=tiny.png(0)), "send labeled images to /learn first")
    done(learn(server, [0, 1], ["k0", "k1"]))
    done(server.http.post("/predict", content=tiny.png(0)))
    return server


def learn(server, seeds, labels, ids=(), under="", key=None):
    files = [("images", nodes.png(seed)) for seed in seeds]
    form, headers = {"labels": labels, "sample_ids": ids}, {"Idempotency-Key": key} if key else {}
    return server.http.post(f"{under}/learn?wait=true", files=files, data=form, headers=headers)


def post(server, path, **body):
    return server.http.post(f"{path}?wait=true", json=body)


def refused(reply, advice):
    assert reply.is_error, reply.text
    assert advice in reply.json()["detail"]


def done(reply):
    assert reply.status_code in (200, 201, 204), reply.text
    return reply.json() if reply.content.startswith(b"{") else None


def counts(server):
    return {each.label: each.samples for each in server.client.classes()}


def form(count=1, **fields):
    return {
        "files": [("images", nodes.png(100 + seed)) for seed in range(count)],
        "data": {"labels": ["k0"] * count} | fields,
    }


def pages(count):
    page, file = Image.fromarray(tiny.pixels(0, 0)), io.BytesIO()
    page.save(file, "TIFF", save_all=True, append_images=[page] * (count - 1))
    return form() | {"files": [("images", file.getvalue())]}


def body(**fields):
    return {"json": {"images": [base64.b64encode(nodes.png(100)).decode()], "labels": ["k0"]} | fields}


@pytest.mark.parametrize(
    ("wrong", "advice", "right"),
    [
        ({"content": b"x"}, "send multipart/form-data or application/json", body()),
        (body(images=[]), "send at least one", body()),
        (body(images=["https://example.com/a.png"]), "neither base64 nor a data: URL", body()),
        (body(names=["a", "b"]), "give a name for each", body(names=["a"])),
        (body(crops=[None, None]), "give a crop or null for each", body(crops=[None])),
        (body(labels=["a", "b"]), "give one label for each image", body()),
        (body(labels=[" "]), "give every image one", body()),
        (body(labels=["k\x000"]), "remove it", body()),
        (form(9), "split it", form(8)),
        (form(2, sample_ids=["a", "a"]), "give each image its own", form(2, sample_ids=["a", "b"])),
        (form(label="k0"), "use images, ", form()),
        ({"files": [("images", (None, "a.png")), ("labels", (None, "k0"))]}, "send it as a file", form()),
        (form() | {"files": [*form()["files"], ("crops", b"[null]")]}, "as a text field", form(crops="[null]")),
        (form() | {"files": [("images", nodes.png(100)[:200])]}, "send a complete image file", form()),
        (pages(3), "save each as a file of its own", pages(1)),
        (form() | {"files": [("images", b"")]}, "send the file's content", form()),
        (form() | {"files": [("images", bytes(200_000))]}, "send less at a time, or raise max_body_bytes", form()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_is_mended(server, wrong, advice, right):
    refused(server.http.post("/learn?wait=true", **wrong), advice)
    done(server.http.post("/learn?wait=true", **right))


def test_a_frame_of_an_undeclared_depth(server):
    dark = form() | {"files": [("images", tiny.encoded(np.full((8, 8), 900, np.uint16)))]}
    refused(server.http.post("/learn?wait=true", **dark), "white_level")
    server.client.create_model("deep", {"method": "memory", "white_level": 4095})
    done(server.http.post("/models/deep/learn?wait=true", **dark))
    server.client.delete_model("deep")


def test_ids_keys_and_pictures(server):
    refused(post(server, "/feedback", ids=["0" * 32], labels=["late"]), "send the image to /learn")
    done(learn(server, [20], ["late"], ["20"], key="one"))
    refused(learn(server, [21], ["late"], key="one"), "use a new key")
    done(learn(server, [21], ["late"], key="two"))
    assert counts(server)["late"] == 2
    refused(server.http.get("/samples/image?id=20&size=full"), "leave out size=full")
    done(server.http.get("/samples/image?id=20"))
    reply = server.http.patch("/settings", json={})
    refused(reply, "give any of class_prior")
    done(server.http.patch("/settings?wait=true", json={"class_prior": "uniform"}))
    refused(server.http.get("/predictions/counts?since=0"), "ask for less")
    done(server.http.get("/predictions/counts"))


def test_classes(server):
    done(learn(server, [30, 31], ["a", "b"]))
    refused(post(server, "/classes/rename", label="a", to="b"), "merge the two instead")
    seen = done(post(server, "/classes/merge", label="a", to="b"))["version"]
    assert "classes unalias" in done(learn(server, [32], ["a"]))["warnings"][0]
    done(post(server, "/classes/unalias", label="a"))
    done(learn(server, [32], ["a"]))
    assert (counts(server)["a"], counts(server)["b"]) == (1, 2)
    refused(server.http.post(f"/classes/delete?wait=true&if_version={seen}", json={"label": "a"}), "Look again")
    now = server.client.model().version
    done(server.http.post(f"/classes/delete?wait=true&if_version={now}", json={"label": "a"}))


def test_corrections_that_come_too_late(server):
    done(learn(server, [40], ["right"], ["40"]))
    correcting = done(learn(server, [40], ["wrong"], ["40"]))["version"]
    refused(post(server, f"/updates/{correcting}/retract"), "relabel them instead")
    done(post(server, "/samples/relabel", sample_ids=["40"], labels=["right"]))
    assert (counts(server)["right"], "wrong" in counts(server)) == (1, False)

    done(post(server, "/snapshots", name="before"))
    mistake = done(learn(server, [41], ["mistake"]))["version"]
    for first in (50, 60):
        done(learn(server, range(first, first + 8), ["k1"] * 8))
    refused(post(server, f"/updates/{mistake}/retract"), "restore a snapshot")
    refused(post(server, "/samples/relabel", sample_ids=["40"], labels=["other"]), "teach its image under the right")
    assert done(learn(server, [40], ["other"], ["40"]))["corrected"] == [0]
    done(post(server, "/snapshots/before/restore"))
    assert "mistake" not in counts(server)

    refused(post(server, "/snapshots", name="before"), "delete it or pick another name")
    refused(post(server, "/snapshots", name="second"), "delete one")
    done(server.http.delete("/snapshots/before?wait=true"))
    done(post(server, "/snapshots", name="before"))


def test_models_and_the_limits_that_a_restart_raises(server, bundle_dir):
    def create(name, **learning):
        return post(server, "/models", name=name, learning={"method": "memory"} | learning)

    refused(create("default"), "pick another name")
    refused(create("wide", image_size=48), "the bundle, image_size, adapt_blocks, precision and int8_scheme")
    shown = server.client.model().learning
    names = ("bundle", "image_size", "adapt_blocks", "precision", "int8_scheme")
    done(create("line", **{name: shown[name] for name in names}))
    refused(create("line"), "delete")
    refused(create("third"), "delete one, or raise the limit")
    done(server.http.delete("/models/line"))
    done(create("line"))
    refused(create("own", bundle="mine"), "name a folder in the server's `bundles`")
    done(server.http.patch("/settings?wait=true", json={"keep": "rejects"}))
    assert "use unsure or all" in " ".join(server.client.model().warnings)
    done(server.http.patch("/settings?wait=true", json={"keep": "unsure"}))
    assert not server.client.model().warnings

    server.stop()
    server.start(max_models=4, max_trunks=2, max_body_bytes=300_000, bundles=f'{{"mine": "{bundle_dir}"}}', labels="z")
    done(create("wide", image_size=48))
    done(create("own", bundle="mine"))
    done(server.http.post("/predict", content=tiny.png(0) + bytes(200_000)))
    refused(learn(server, [70], ["y"]), "correct it, or add it to the server's `labels`")
    done(learn(server, [70], ["z"]))


def test_a_full_image_store(make_node):
    def lacking():
        node.stop().start(**budget)
        return {*map(nodes.digest, range(8))} - node.stored(), nodes.described(node).warnings

    node, budget = make_node(checkpoint_updates=1, checkpoints_kept=2), {"archive_bytes": 6 * len(nodes.png(0))}
    node.start(**budget)
    for seed in (*range(8), 7, 7):
        node.learn(["a"], seeds=[seed])
    gone, (warning,) = lacking()
    assert (len(gone) > 1, "raise archive_bytes, and teach their files again" in warning) == (True, True)
    budget["archive_bytes"] *= 1.5
    node.stop().start(**budget).learn(["a"] * 8, seeds=range(8))
    assert (lacking(), node.counts()) == ((set(), []), {"a": 8})


def test_access():
    def scope(headers, **settings):
        return granted(ServerSettings(**settings), "/learn", Headers(headers), is_guest=False)

    key = secrets.token_hex(24)  # as `openssl rand -hex 24`
    elsewhere, page, bearer = (
        {"host": "vision.lan"},
        {"origin": "https://a.example"},
        {"authorization": f"Bearer {key}"},
    )
    for advice, wrong, right in (
        ("or pass --allow-no-keys", (elsewhere, {}), (elsewhere, {"allow_no_keys": True})),
        ("set keys", (elsewhere, {}), (elsewhere | bearer, {"admin_keys": key})),
        ("add this one to allowed_origins", (page, {}), (page, {"allowed_origins": page["origin"]})),
        ("Bearer KEY", ({}, {"admin_keys": key}), (bearer, {"admin_keys": key})),
    ):
        with pytest.raises(ProblemError, match=advice):
            scope(wrong[0], **wrong[1])
        assert scope(right[0], **right[1]) == Scope.ADMIN


@pytest.mark.parametrize(
    ("wrong", "advice", "fix"),
    [
        ({"host": "0.0.0.0"}, "set STREAMALIGN_ADMIN_KEYS", {"admin_keys": "a" * 48}),
        ({"host": "0.0.0.0"}, "or pass --allow-no-keys", {"allow_no_keys": True}),
        ({"learn_keys": "short"}, "openssl rand -hex 24", {"learn_keys": "a" * 48}),
        ({"role": "api"}, "needs --redis-url", {"redis_url": "redis://localhost"}),
        ({"redis_replicas": 1}, "need --redis-url", {"redis_url": "redis://localhost"}),
        ({"role": "api", "redis_url": "redis://localhost", "new_log": True}, "on the learner", {"role": "learner"}),
    ],
)
def test_settings_that_cannot_work(wrong, advice, fix):
    with pytest.raises(ConfigError, match=advice):
        ServerSettings(**wrong).check()
    ServerSettings(**wrong | fix).check()


def test_a_port_that_is_taken():
    with listen(ServerSettings(port=0)) as first:
        with pytest.raises(ConfigError, match="try another --port"):
            listen(ServerSettings(port=first.getsockname()[1]))
        listen(ServerSettings(port=0)).close()


def fails(node, advice, **settings):
    with pytest.raises(StreamAlignError, match=re.escape(advice)):
        node.start(**settings)


def test_a_directory_or_a_name_that_is_in_use(make_node, make_learner, tmp_path):
    first = make_node().start()
    first.learn(["a"])
    second = make_node(data_dir=first.data_dir)
    fails(second, "stop it, or pick another --data-dir")
    fails(second, "another --name, or --role api and --role learner", data_dir=tmp_path / "other")
    assert second.start(data_dir=tmp_path / "other", name="other").counts() == {}
    assert second.start(role="api").counts() == second.start(data_dir=tmp_path / "third", role="learner").counts()
    second.stop()
    first.stop()
    assert second.start().counts() == {"a": 1}

    second.stop().learning = second.learning | {"method": "guarded"}
    fails(second, "or start a new model with another --data-dir and --name")
    assert second.start(data_dir=tmp_path / "new", name="new").model.engine.config.method == "guarded"

    (learner := make_learner(method="memory")).learn([tiny.png(0)], ["saved"])
    learner.save(export := tmp_path / "export.safetensors")
    fails(first, "drop --from-export, or pick an empty --data-dir", from_export=export)
    assert first.start().counts() == {"a": 1}
    first.stop()
    fails(first, "start the export under another --name", from_export=export, data_dir=tmp_path / "empty")
    assert first.start(from_export=export, data_dir=tmp_path / "empty", name="copy").counts() == {"saved": 1}


def test_the_wrong_redis(make_node, redis_server):
    node, other = make_node(redis_url=None).start(), make_node()
    node.learn(["a"])
    node.kill()
    fails(other, "or none if it had its own Redis", data_dir=node.data_dir)
    other.start().learn(["b"])
    other.stop()
    fails(other, "or none if it had its own Redis", data_dir=node.data_dir)
    fails(node, "give the --name and --redis-url that it ran with", name="renamed")
    assert node.start().counts() == {"a": 1}

    fails(other, "give the --name and --redis-url that it ran with", redis_url=None)
    fails(other, "give the --name and --redis-url that it ran with", name="renamed")
    assert other.start().counts() == {"b": 1}
    other.stop()
    redis_server.client.flushall()
    make_node().start().stop()
    fails(other, "pass --new-log once and a new --name")
    assert other.start(new_log=True, name="second").counts() == {"b": 1}


def test_a_name_that_another_model_has_taken(make_node, tmp_path):
    node = make_node().start()
    folder = node.registry.create("line", node.learning, "").store.folder.path
    node.registry.client.hdel("streamalign:default:models", "line")
    make_node(role="api").start().registry.create("line", node.learning, "")
    fails(node, f"move {folder} out of the data directory")
    shutil.move(folder, tmp_path / "moved")
    assert node.start().learn(["a"], model="line")["status"] == "applied"


def test_no_readable_checkpoint(make_node, redis_server, tmp_path):
    node = make_node(checkpoint_updates=1).start()
    node.learn(["a"])
    shutil.copytree(node.stop().data_dir, tmp_path / "backup")
    for path in (node.data_dir / "checkpoints").iterdir():
        path.write_bytes(b"damaged")
    redis_server.client.flushall()
    fails(node, "restore a backup, or start a new model in another --data-dir", new_log=True)
    assert node.start(data_dir=tmp_path / "backup", new_log=True).counts() == {"a": 1}


def test_an_image_store_that_the_learner_does_not_see(make_node, tmp_path):
    node = make_node(role="learner").start(image_store=str(shared := tmp_path / "shared"))
    node.learn(["a"], seeds=[1])
    own = shared / node.model.log.model_id
    advice = node.stop().start().model.problem
    assert "give it the same image_store as the others" in advice
    assert node.stop().start(image_store=str(shared)).model.problem is None
    assert "copy the model's folder there to its `images` folder" in advice
    shutil.copytree(own, node.stop().data_dir / "images", dirs_exist_ok=True)
    assert (node.start().model.problem, node.stored()) == (None, {nodes.digest(1)})


def test_a_bundle_that_no_learner_has_sent(make_node, bundle_dir, monkeypatch):
    monkeypatch.setattr("streamalign_server.models.opening.PATIENCE", 0)
    learner, api = make_node(role="learner").start(), make_node(role="api", bundle=None)
    fails(api, "start one, or give that bundle here")
    assert api.start(bundle=bundle_dir).model.current.version == 0
    learner.registry.engines.bundles.exchange()
    assert api.start().model.current.version == 0
