"""Writes what a user of this release would have on disk to tests/formats/FORMAT.tar.xz."""

import contextlib
import hashlib
import io
import itertools
import json
import shutil
import sys
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import timm
import torch
from PIL import Image

from streamalign import Bundle, Learner, LearningConfig, storage
from streamalign.adaptation import guard
from streamalign.bundle import new_bundle
from streamalign.encoder.load import Encoder, EncoderSpec
from streamalign.images import decode
from streamalign_client import Client
from streamalign_prep.clusters import prior
from tests.formats import staged
from tests.support import tiny
from tests.support.processes import Server, until

PROBES = tiny.batch(999, range(6), 12, noise=150)[0]
NAMED, RELEARNED, READING, HALFWAY = "line-2", "moving", "reading", "halfway"
LATE_CHECKPOINTS = {"checkpoint_updates": 21, "checkpoint_seconds": 3600, "erase_seconds": 3600}


def write_bundle(folder):
    torch.manual_seed(0)
    arguments = {"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2}
    spec = EncoderSpec(
        source="tiny", architecture="test_vit", arguments=arguments, image_size=16, mean=[0.5] * 3, std=[0.5] * 3
    )
    model = timm.create_model("test_vit", num_classes=0, **arguments).eval().requires_grad_(False)
    pixels = torch.stack([torch.from_numpy(decode(image, 16)) for image in tiny.batch(0, range(20), 100)[0]])
    features = model(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    new_bundle(Encoder(spec, dict(model.state_dict())), prior(features, torch.arange(100) % 20), {}).save(folder)


def write_mixed(folder):
    """A learner that serves all three scores, which the guard would not grant to so small a model."""
    learner = Learner(Bundle.load(folder / "bundle"), LearningConfig(**tiny.LEARNING), device="cpu")
    with mock.patch.object(guard, "fit_mix", return_value={"memory": 0.1, "adapted": 1.0, "neighbours": 0.5}):
        for number in range(6):
            learner.learn(*tiny.batch(number, range(8), noise=150))
    learner.save(folder / "mixed.safetensors")
    return {"predictions": [asdict(each) for each in learner.predict(PROBES)]}


def write_rehearsing(folder):
    """A learner with the linear head, and with samples that it keeps for rehearsal."""
    config = LearningConfig(**tiny.LEARNING, method="streamalign", head="linear", rehearsals=1, rehearsed=24)
    learner = Learner(Bundle.load(folder / "bundle"), config, device="cpu")
    for number in range(6):
        learner.learn(*tiny.batch(number, range(8), noise=150))
    learner.save(folder / "rehearsing.safetensors")
    return {"predictions": [asdict(each) for each in learner.predict(PROBES)], "kept": len(learner._state.rehearsed)}


def teach_named(server):
    """An inspection model, with a checkpoint at version 21 and entries after it."""
    server.client.create_model(NAMED, {"good": ["k0"], "region": [0, 0, 1, 0.75]})
    with Client(server.url, model=NAMED) as client:
        client.learn([tiny.png(1, 899)], ["k1"], ["early"], marks=[[{"box": [0.5, 0, 1, 0.5]}]])
        client.learn(*tiny.batch(0, (0, 0, 1), 3))
        client.rename("k0", "sound")
        client.unalias("k0")
        for number in range(1, 22):
            client.learn(tiny.batch(number, (0, 0, 1), 3)[0], ["sound", "sound", "k1"])
        client.learn([tiny.png(1, 900)], ["k1"], ["marked"], marks=[[{"box": [0, 0, 0.5, 0.5], "label": "dent"}]])
        client.mark(["marked"], [[{"polygon": [[0, 0], [1, 0], [0, 0.5]]}]])
        client.change_settings(false_reject_rate=0.1, wait=True)
        return client.predict(PROBES).model_dump()


def teach_relearned(server):
    """A model that has switched to another region once, with a crop, a withheld file and a snapshot from before."""
    server.client.create_model(RELEARNED, {"method": "memory"})
    with Client(server.url, model=RELEARNED) as client:
        client.learn(*tiny.batch(30))
        client.learn(*tiny.batch(31, size=2), crops=[(0, 0, 0.5, 0.5), None])
        client.snapshot("before")
        client.relearn({"region": [0, 0, 1, 0.75]}, wait=True)
        until(lambda: not client.model().relearning)
        client.relabel([client.samples(version=1, label="k0").samples[0].id], ["k1"], wait=True)
        return relearned(client)


def pad(client):
    """Up to the version that gets a checkpoint."""
    while client.change_settings(unknown_rate=0.1, wait=True).version < LATE_CHECKPOINTS["checkpoint_updates"]:
        pass


def teach_reading(server):
    """A model with classes from names and unusual settings. Its checkpoint and its log each have one round."""
    unusual = {"image_size": 24, "keep": "unsure", "int8_scheme": 1, "prior_shrinkage": 0.5}
    unusual |= {"add_prior_mean": True, "first_audit": 10, "rest_after": 0, "colour": False, "near_copies": False}
    server.client.create_model(READING, {"bundle": "reader", "target_precision": 0.9} | unusual)
    with Client(server.url, model=READING) as client:
        for number in (40, 41):
            client.add_classes(["k0", f"only a name {number}"], [None, "round"])
            images, labels = tiny.batch(number)
            client.learn(images, labels, [f"{number}.{row}" for row in range(16)])
            held = client.predict([tiny.png(1, number)], keep=True).predictions[0].id
            client.retract(client.feedback([held], ["k2"], only_new=True, again=True).version, wait=True)
            (path,) = server.data_dir.glob(f"models/{READING}.*/images/{hashlib.sha256(images[0]).hexdigest()}")
            path.write_bytes(b"damaged")  # so that the writer gives the relearning up
            client.relearn({"image_size": 16}, wait=True)
            until(lambda: not client.model().relearning)
            client.erase([f"{number}.0"], wait=True)
            if number == 40:
                pad(client)
        return reading(client)


def reading(client):
    model, answers = client.model(), client.predict(PROBES, record=False).predictions
    classes = [[each.label, each.samples] for each in client.classes()]
    return [classes, [each.label for each in answers], model.learning["first_audit"], model.warnings[-1]]


def teach_halfway(server):
    """A model whose checkpoint lies in the middle of a relearning."""
    server.client.create_model(HALFWAY, {"method": "memory"})
    with Client(server.url, model=HALFWAY) as client:
        for number in range(50, 53):
            client.learn(*tiny.batch(number))
        client.change_settings(class_prior="observed", wait=True)
        client.relearn({"image_size": 24}, allow_gaps=True)
        pad(client)
        return [24, client.model().samples]


def relearned(client):
    model, first = client.model(), client.samples(version=2).samples[-1]
    labels = [each.label for each in client.predict(PROBES).predictions]
    return [
        model.learning["region"],
        model.images.count,
        labels,
        list(Image.open(io.BytesIO(client.sample_image(first.id))).size),
    ]


def since_format_2(server):
    samples, model = server.client.samples(limit=40).samples, server.client.model()
    return {
        "samples": [each.model_dump(include={"id", "label", "version", "time", "name"}) for each in samples],
        "thumbnail": len(server.client.sample_image(samples[0].id)) > 0,
        "unknown_rate": model.learning["unknown_rate"],
        "models": [(each.name, each.version, each.samples) for each in server.client.models() if each.name != HALFWAY],
    }


def record(client):
    page, (event,) = client.predictions(), itertools.islice(client.events("0"), 1)
    rows = [each.model_dump(include={"id", "time", "name", "version", "label"}) for each in page.predictions]
    return [rows, len(client.prediction_image(rows[0]["id"])) > 0, event.id]


def restored(folder):
    """On a copy. The erase holds through a restore, so its answers are not the export's."""
    shutil.copytree(folder / "data", folder / "copy/data")
    with contextlib.closing(Server(folder / "copy", forked=True)) as server:
        server.start().client.restore("kept", wait=True)
        return server.client.predict(PROBES).model_dump()


def main(target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_bundle(folder / "bundle")
        tiny.reading_text(Bundle.load(folder / "bundle")).save(folder / "reader")
        settings = {"bundle": folder / "bundle", "bundles": json.dumps({"reader": str(folder / "reader")})}
        settings |= {"program": [sys.executable, staged.__file__], "forked": True}
        server = Server(folder, tiny.LEARNING | {"held_out": 64}, **settings, **LATE_CHECKPOINTS)
        with contextlib.closing(server):
            client = server.start().client
            others = {"mixed": write_mixed(folder), "rehearsing": write_rehearsing(folder)}
            others |= {"relearned": teach_relearned(server), "named": teach_named(server)}
            others |= {"reading": teach_reading(server), "halfway": teach_halfway(server)}
            for number in range(20):
                client.learn(*tiny.batch(number, range(8), 16, noise=150), range(16 * number, 16 * number + 16))
            client.snapshot("kept", wait=True)
            until(lambda: list((server.data_dir / "checkpoints").glob("*.safetensors")))
            client.export("kept", folder / "export.safetensors")
            exported = client.predict(PROBES).model_dump()
            # Every kind of entry lies after the checkpoint, so that opening the directory replays each.
            client.reset_adapter()
            client.snapshot("dropped")
            client.delete_snapshot("dropped")
            client.restore("kept")
            client.retract(client.learn(*tiny.batch(20)).version)
            client.erase([3])
            client.merge("k7", "k6")
            client.delete("k5")
            client.rename("k0", "zéro")
            client.unalias("k7")
            client.relabel([9], ["k2"])
            client.change_settings(unknown_rate=0.1, keep="all")
            client.learn(*tiny.batch(22, size=2), names=["première.png", "second.png"])
            client.learn(*tiny.batch(21), idempotency_key="last", wait=True)
            expected = {
                "exported": exported,
                "served": client.predict(PROBES).model_dump(),
                "classes": [each.model_dump(include={"label", "samples", "aliases"}) for each in client.classes()],
                "since format 2": since_format_2(server),
                "record": record(client),
            }
        until(lambda: not (server.data_dir / "redis/redis.sock").exists())
        (folder / "expected.json").write_text(json.dumps(expected | others | {"restored": restored(folder)}))
        (folder / "probes").mkdir()
        for number, image in enumerate([*PROBES, *tiny.batch(21)[0]]):
            (folder / f"probes/{number:02}.png").write_bytes(image)
        with tarfile.open(target, "x:xz") as archive:
            exports = sorted(path.name for path in folder.glob("*.safetensors"))
            for name in ("bundle", "data", *exports, "expected.json", "probes"):
                archive.add(folder / name, name)


if __name__ == "__main__":
    main(Path(__file__).with_name(f"{storage.FORMAT}.tar.xz"))
