"""The ONNX file against the model that it came from, in onnxruntime."""

import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from typer.testing import CliRunner

from streamalign import Bundle, ConfigError, Learner, LearningConfig, NoClassesError
from streamalign.adaptation import guard
from streamalign.edge.framing import framing
from streamalign.encoder import text
from streamalign.images import Framing, read_image
from streamalign_cli.main import app
from streamalign_prep import PrepConfig, prepare
from tests.support import parts, tiny

HERE = Path(__file__).parent
MANUAL = (HERE.parents[1] / "docs/edge.md").read_text(encoding="utf-8")
KINDS, NOISE = range(100, 112), 90  # so much noise that probabilities are far from 0 and 1
IMAGES = np.stack([tiny.pixels(KINDS[row % len(KINDS)], 10**6 + row, NOISE) for row in range(500)])


def convert(export, *flags):
    out = export.with_name(f"model{len(flags)}.onnx")
    with mock.patch.object(logging.getLogger("torch.__trace"), "handlers", []):  # pytest's make it log every step
        CliRunner().invoke(app, ["onnx", str(export), "--out", str(out), *flags], catch_exceptions=False)
    return out


def run(file, images):
    """The outputs and the metadata, by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    names = [each.name for each in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, {"images": images}), strict=True))
    return outputs, {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}


def labels_of(outputs, metadata):
    return np.array(metadata["labels"])[outputs["probabilities"].argmax(1)]


def assert_same_answers(outputs, metadata, predictions):
    shares = [{each.label: each.confidence for each in prediction.top} for prediction in predictions]
    expected = np.array([[row[label] for label in metadata["labels"]] for row in shares])
    assert (expected.max(1) < 0.95).sum() > 25, "saturated probabilities would agree whatever the file did"
    assert np.abs(outputs["probabilities"] - expected).max() < 1e-3
    assert (labels_of(outputs, metadata) == [each.label for each in predictions]).mean() >= 0.99
    assert np.abs(outputs["novelty"] - [each.novelty for each in predictions]).mean() < 1e-3


@pytest.fixture(scope="module")
def shallow(tmp_path_factory, bundle_dir):
    """A bundle of three blocks, since each block takes a second to trace."""
    folder = tmp_path_factory.mktemp("shallow")
    torch.manual_seed(0)
    model = timm.create_model("test_vit", depth=3)
    timm.models.save_for_hf(model, folder, model_args={"depth": 3}, safe_serialization=True)
    config = PrepConfig(backbone=str(folder), image_size=tiny.SIZE, meta_epochs=0, clusters=30)
    prepare(sorted((bundle_dir.parent / "images").rglob("*.png")), folder / "bundle", config, device="cpu")
    return folder / "bundle"


def learner_on(folder, **config):
    return Learner(Bundle.load(folder), LearningConfig(**tiny.LEARNING | config), device="cpu")


@pytest.fixture(scope="module")
def served(make_shared_server, shallow, tmp_path_factory):
    """A server's export, its ONNX file, and the server's answers."""
    server = make_shared_server({"method": "streamalign", "adapt_blocks": 1}, bundle=shallow).start()
    export = tmp_path_factory.mktemp("served") / "model.safetensors"
    for number in range(24):  # with fewer, half of the answers are near ties, which any rounding turns
        server.client.learn(*tiny.batch(number, KINDS, 60, NOISE), wait=True)
    server.client.snapshot("edge", wait=True)
    server.client.export("edge", export)
    parts = np.array_split(IMAGES, 10)
    answers = [server.client.predict([*map(tiny.encoded, part)], top_k=len(KINDS)).predictions for part in parts]
    server.close()
    return export, convert(export), [each for part in answers for each in part]


def test_the_file_answers_as_the_server_does(served):
    _, file, predictions = served
    outputs, metadata = run(file, IMAGES)
    assert list(outputs) == ["probabilities", "novelty", "sure_label"]
    assert_same_answers(outputs, metadata, predictions)


def test_the_file_is_standard_and_holds_no_path_of_this_machine(served):
    model = onnx.load(served[1])
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert b"site-packages" not in served[1].read_bytes()


@pytest.mark.parametrize(
    ("method", "settings"),
    [("memory", {}), ("guarded", {"adapter": "dualprompt"}), ("streamalign", {"head": "linear"})],
    ids=str,
)
def test_the_other_methods(method, settings, shallow, tmp_path, monkeypatch):
    monkeypatch.setattr(
        guard, "fit_mix", lambda *_: {"memory": 0.2, "adapted": 0.5, "neighbours": 0.5, "colour": 0.3}
    )  # use every part
    learner = learner_on(shallow, method=method, **settings)
    if method == "guarded":  # with names, and a class that has nothing else
        learner = Learner(tiny.reading_text(Bundle.load(shallow)), learner._engine.config, device="cpu")
        means = torch.stack([learner.encode(tiny.batch(1, [kind], 8, NOISE)[0]).features.mean(0) for kind in KINDS])
        monkeypatch.setattr(text, "_read", lambda _: torch.nn.functional.normalize(means))
        learner.add_classes([f"k{kind}" for kind in KINDS])
    learner.learn(*tiny.batch(0, KINDS[: -1 if method == "guarded" else None], 240, NOISE))
    assert bool(learner._predictor().solution.weights["adapted"]) == (method != "memory")
    learner.configure(unknown_rate=0.3, target_precision=0.8)
    learner.rename("k100", 'größe "ß", 2')
    for kind in KINDS[1:]:
        learner.rename(f"k{kind}", f"group {kind % 2} > k{kind}")
    learner.save(tmp_path / "model")
    outputs, metadata = run(convert(tmp_path / "model"), IMAGES)
    predictions = learner.predict(list(IMAGES), len(KINDS))
    assert_same_answers(outputs, metadata, predictions)
    assert "group 1 > k111" in labels_of(outputs, metadata)
    unknown = outputs["novelty"] > metadata["novelty_threshold"]
    assert (unknown == [each.unknown for each in predictions]).mean() >= 0.99
    sure = np.array([*metadata["sure_labels"], None])[outputs["sure_label"]]
    assert (sure == [each.sure_label for each in predictions]).mean() >= 0.99
    assert method == "streamalign" or len(set(sure)) > 5


def inspector_on(shallow, folder, frames, **config):
    learner = learner_on(shallow, good=["good"], false_reject_rate=0.2, **config)
    learner.learn(frames(map(parts.part, range(40))), ["good"] * 40)
    for kind in ("spot", "line"):
        learner.learn(frames(parts.defective(kind, 6)), [kind] * 6)
    learner.save(folder / "model")
    return learner, convert(folder / "model")


def assert_same_verdicts(learner, file, frames):
    outputs, metadata = run(file, np.stack(frames))
    predictions = learner.predict(frames, explain=True)
    assert (labels_of(outputs, metadata) == [each.label for each in predictions]).mean() >= 0.99
    rejects = outputs["defect_score"] > metadata["defect_threshold"]
    assert (rejects == [each.verdict == "reject" for each in predictions]).mean() >= 0.99
    assert outputs["defect_score"] == pytest.approx([each.defect_score for each in predictions], abs=0.01)
    assert np.abs(outputs["heatmap"] - [each.heatmap for each in predictions]).max() < 0.02
    for found, each in zip(outputs["regions"], predictions, strict=True):
        expected = np.reshape([(*region.box, region.area, region.score) for region in each.regions], (-1, 6))
        assert found[found[:, 4] > 0] == pytest.approx(expected, abs=0.02)
    return rejects.mean()


def resized(frames, height, width):
    """To sizes that the model takes as they are. Resizing has a test of its own."""
    return [np.array(Image.fromarray(frame).convert("RGB").resize((width, height))) for frame in frames]


def test_inspection_of_a_region_in_any_shape(shallow, tmp_path):
    settings = {"region": (0.125, 0.0, 0.925, 0.8), "min_defect_area": 0.03}
    learner, file = inspector_on(shallow, tmp_path, lambda frames: resized(frames, 120, 120), **settings)
    frames = [
        *map(parts.part, range(100, 130)),
        *parts.defective("spot", 20),
        *(tiny.pixels(kind, 0) for kind in range(5)),
    ]
    assert 0.05 < assert_same_verdicts(learner, file, resized(frames, 120, 120)) < 0.95
    assert_same_verdicts(learner, file, resized(frames[::10], 80, 180))


def test_a_tiled_model_takes_frames_of_its_own_shape(shallow, tmp_path):
    learner = learner_on(shallow, good=["good"], image_size=528)
    learner.learn([parts.part(seed) for seed in range(20)], ["good"] * 20)
    learner.save(tmp_path / "model")
    file, frames = convert(tmp_path / "model"), [parts.part(99), parts.part(98, "spot")]
    assert_same_verdicts(learner, file, resized(frames, 528, 528))
    with pytest.raises(Exception, match="out of data bounds"):
        run(file, np.stack(resized(frames, 300, 600)))


def test_int8_is_smaller_and_gives_the_servers_labels_whatever_the_batch(served):
    export, full, predictions = served
    file = convert(export, "--int8")
    outputs, metadata = run(file, IMAGES)
    assert (labels_of(outputs, metadata) == [each.label for each in predictions]).mean() >= 0.99
    assert np.abs(run(file, IMAGES[:1])[0]["probabilities"] - outputs["probabilities"][:1]).max() < 1e-3
    assert file.stat().st_size < full.stat().st_size - 50_000  # one block is rounded


@pytest.mark.parametrize("region", [None, (0.25, 0.1, 0.7, 1.0), (0.999, 0.0, 1.0, 1e-05)])
@pytest.mark.parametrize("shape", [(32, 32), (20, 9), (250, 610), (31, 90)])
@pytest.mark.parametrize("step", [None, 4])
def test_the_graph_cuts_and_resizes_as_the_decoder_does(shape, region, step):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    session = onnxruntime.InferenceSession(framing(Framing(32, region, step=step), 10).SerializeToString())
    errors = np.abs(
        session.run(None, {"images": image[None]})[0][0].astype(int)
        - read_image(image, Framing(32, region, step=step)).pixels
    )
    assert errors.max() <= 1
    assert errors.mean() < 0.01


def test_what_cannot_be_converted_gets_a_reason(make_learner, tmp_path):
    make_learner().save(tmp_path / "empty")
    with pytest.raises(NoClassesError):
        convert(tmp_path / "empty")
    with pytest.raises(ConfigError, match="other than the export"):
        convert((tmp_path / "empty").rename(tmp_path / "model0.onnx"))
    convnet = learner_on(tiny.write_bundle(tmp_path, "test_resnet"), method="memory")
    convnet.learn(*tiny.batch(0))
    convnet.save(tmp_path / "convnet")
    with pytest.raises(ConfigError, match="leave out --int8"):
        convert(tmp_path / "convnet", "--int8")


def check_example(language, command, served, folder):
    [code] = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
    assert len(code.splitlines()) < 30
    script = folder / {"python": "classify.py", "js": "classify.mjs"}[language]
    script.write_text(code, encoding="utf-8")
    export, file, _ = served
    photos, exif = [folder / f"{kind}.png" for kind in KINDS[:3]], Image.Exif()
    exif[0x0112] = 6
    for photo, image in zip(photos, IMAGES[:3], strict=True):
        Image.fromarray(np.rot90(image)).resize((45, 70)).save(photo, exif=exif)
    output = subprocess.run([*command, script, file, *photos], capture_output=True, text=True, timeout=120)
    assert output.returncode == 0, output.stderr
    expected = Learner.load(export, device="cpu").predict(photos)
    rows = [line.split("\t") for line in output.stdout.splitlines()]
    assert [row[1] for row in rows] == [each.label for each in expected]
    assert [float(row[2]) for row in rows] == pytest.approx([each.confidence for each in expected], abs=5e-3)


def test_the_python_example_runs_without_torch(served, tmp_path):
    for absent in ("torch", "streamalign"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError")
    check_example("python", [sys.executable], served, tmp_path)


def test_the_javascript_example_runs(served, program, tmp_path):
    if not (HERE / "node_modules").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `npm install --prefix tests/edge`")
    (tmp_path / "node_modules").symlink_to(HERE / "node_modules")
    check_example("js", [program("node")], served, tmp_path)
