"""`eval --good`, from files to figures."""

import json

import numpy as np
import pytest
from PIL import Image

from streamalign import InputError, Learner, LearningConfig
from streamalign.evaluation.inspection import auroc
from streamalign_cli import evaluation
from streamalign_data import Reading
from tests.support import parts, tiny

LEFT = {"good": ["k0"], "region": (0, 0, 0.5, 1)}


def run(data, bundle_dir, **learning):
    splits = evaluation.read_splits(data, Reading(good=learning.get("good", ())))
    job = evaluation.Job(splits, bundle_dir, None, [1], 12, None, data.parent / "cache", "cpu")
    return job.run(tiny.LEARNING | learning)


@pytest.fixture
def data(tmp_path):
    """Only good parts to learn from, and defects that lie in the right half."""
    tiny.write_classes(tmp_path / "data/train", [0], 36)
    (tiny.write_classes(tmp_path / "data/test", [0], 12, first=100) / "blot").mkdir()
    for seed in range(100, 112):
        pixels = tiny.pixels(0, seed)
        pixels[:, 20:] = 255 - pixels[:, 20:]
        Image.fromarray(pixels).save(tmp_path / f"data/test/blot/{seed}.png")
        Image.fromarray(np.tile(np.arange(32) >= 20, (32, 1))).save(tmp_path / f"data/test/blot/{seed}_mask.png")
    return tmp_path / "data"


def test_good_parts_alone_are_scored_on_every_defect_as_the_learner_would(data, bundle, bundle_dir, capsys):
    result = run(data, bundle_dir, good=["k0"])
    assert (result["auroc"], result["caught"], result["recall"]["blot"]) == (100, 100, 0)
    assert result["false_rejects"] == pytest.approx(100 - result["recall"]["k0"]) == result["rejected"]["k0"]
    assert [point["caught"] for point in result["runs"][0]["curve"]] == [None, 100, 100]
    assert 0 <= result["false_regions"] < 1 and result["defects_found"] is not None
    evaluation.show(json.loads(json.dumps(result)))
    evaluation.draw(result, data.parent / "curve.png")
    assert "false rejects" in capsys.readouterr().out
    assert (data.parent / "curve.png").read_bytes().startswith(b"\x89PNG")

    cut = run(data, bundle_dir, **LEFT)  # through the same cache
    learner = Learner(bundle, LearningConfig(**tiny.LEARNING | LEFT), device="cpu")
    learner.learn(sorted(data.glob("train/k0/*")), ["k0"] * 36)
    good, blots = (learner.predict(sorted(data.glob(f"test/{label}/???.png"))) for label in ("k0", "blot"))
    assert [each.defect_score for each in good] == pytest.approx([each.defect_score for each in blots], abs=1e-3)
    assert (cut["auroc"], cut["caught"]) == (pytest.approx(50, abs=5), cut["false_rejects"])


def test_a_missing_good_label_and_a_missing_flag_are_named(data, bundle_dir, caplog):
    with pytest.raises(InputError, match=r"'fine'; there are \['k0'\]"):
        run(data, bundle_dir, good=["fine"])
    run(data, bundle_dir, method="memory")
    assert "--good 'k0'" in caplog.text


def test_without_a_test_split_a_parts_views_stay_on_one_side(tmp_path):
    (tmp_path / "data/good").mkdir(parents=True)
    for view, seed in np.ndindex(2, 12):
        Image.fromarray(parts.part(seed, view=view)).save(tmp_path / f"data/good/{view}-{seed}.png")
    result = run(tmp_path / "data", None, good=["good"], precision="fp32", image_size=168)
    assert (result["train"], result["test"], result["auroc"]) == (20, 4, None)
    assert "near-copies of about 10 parts" in result["warnings"][0]


def test_auroc_equals_a_hand_count():
    assert auroc(np.array([1.0, 2, 3]), np.array([2.0, 4])) == pytest.approx(100 * 4.5 / 6)
