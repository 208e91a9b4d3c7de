"""An inspection model's state: corrections, bounds, regions and storage, with small encoders."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamalign import Bundle, ConfigError, InputError, Learner, LearningConfig, storage
from streamalign.inspection import gallery, verdict
from streamalign.model.solution import Solution
from tests.support import parts, tiny

GOOD = [parts.part(seed) for seed in range(24)]
SPOTS, LINES = parts.defective("spot", 8), parts.defective("line", 8)
PROBES = [parts.part(99), parts.part(98, "spot"), parts.part(97, "line")]
IDS = [f"spot-{row}" for row in range(8)]


@pytest.fixture
def taught(make_learner):
    def teach(*batches, **config):
        learner = make_learner(**{"good": ["good"]} | config)
        for images, label in ((GOOD, "good"), *batches):
            learner.learn(images, [label] * len(images), IDS if images is SPOTS else None)
            learner.predict(PROBES[:1])  # so that there is a remembered solve to go stale
        return learner

    return teach


def answers(learner):
    found = learner.predict(PROBES, explain=True)
    return learner.defect_threshold, [(each.label, each.verdict, each.defect_score, each.heatmap) for each in found]


@pytest.mark.parametrize("label", ["good", "spot"])
@pytest.mark.parametrize("undo", [lambda learner: learner.retract(2), lambda learner: learner.erase(IDS)])
def test_a_batch_that_is_taken_back_leaves_no_trace(taught, label, undo):
    learner, clean = taught((SPOTS, label), (LINES, "line")), answers(taught((LINES, "line")))
    assert answers(learner) != clean
    undo(learner)
    assert answers(learner) == clean


@pytest.mark.parametrize(("wrong", "right"), [("good", "spot"), ("spot", "good"), ("spot", "dent")])
def test_a_relabel_equals_the_right_label(taught, wrong, right):
    learner = taught((SPOTS, wrong))
    learner.relabel(IDS, [right] * 8)
    assert answers(learner) == answers(taught((SPOTS, right)))


def test_merge_delete_and_rename_reach_the_patch_view(taught):
    learner = taught((SPOTS, "spot"), (LINES, "line"))
    learner.merge("spot", "good")
    assert answers(learner) == answers(taught((SPOTS, "good"), (LINES, "line")))
    learner.delete("line")
    threshold, before = answers(learner)
    assert (threshold, before) == answers(taught((SPOTS, "good")))
    learner.rename("good", "sound")
    assert answers(learner) == (threshold, [("sound", *rest) for _, *rest in before])
    learner.delete("sound")
    assert (learner._state.gallery, learner.defect_threshold) == ((), None)


def test_an_export_a_replica_and_a_restore_answer_alike(taught, tmp_path):
    learner = taught(([parts.part(seed) for seed in range(30, 46)], "good"), (LINES, "line"), (GOOD[:1], "good"))
    learner.save(tmp_path / "model")
    saved, expected = learner._state, answers(learner)
    assert answers(Learner.load(tmp_path / "model", device="cpu")) == expected
    sent = storage.loads(Solution, storage.dumps(learner._predictor().solution), "a solution")
    assert learner._engine.predictor(sent).predict(learner.encode(PROBES), 5) == learner.predict(PROBES)
    for images in (SPOTS, LINES):  # the second batch gets the serials of the first
        learner._state, learner._solved = learner._state.restored(saved), None
        learner.learn(images, ["good"] * 8)
        learner.save(tmp_path / "model")
        assert answers(learner) == answers(Learner.load(tmp_path / "model", device="cpu")) != expected


def test_a_lone_label_keeps_the_bank_until_enough_good_ones_have_come(taught):
    learner = taught(([parts.part(seed) for seed in range(30, 70)], "good"))
    view, banks = learner._engine.method.views["patches"], []
    for seed, label in enumerate(["good", "spot", "good", "good", "good"], 100):
        banks.append(view._last.survey)
        learner.learn([parts.part(seed)], [label])
        assert learner._predictor().solution.recalls()[0][0] == learner.classes["good"]
    assert [each is banks[0] for each in (*banks, view._last.survey)] == [True] * 5 + [False]


def test_the_gallery_is_bounded_follows_the_stream_and_keeps_rare_defects(make_learner, monkeypatch):
    monkeypatch.setattr(gallery, "_MOST_KEPT", 96)
    learner, new_look = make_learner(good=["good"]), [tiny.pixels(3, seed) for seed in range(200)]
    learner.learn([*(tiny.pixels(0, seed) for seed in range(24)), *SPOTS], ["good"] * 24 + ["spot"] * 8)
    assert {each.verdict for each in learner.predict(new_look[180:])} == {"reject"}
    for start in range(0, 180, 20):
        learner.learn(new_look[start : start + 20], ["good"] * 20)
        assert len(learner._state.gallery) <= 96
    assert sum(each.class_id == 1 for each in learner._state.gallery) == 8
    assert sum(each.verdict == "pass" for each in learner.predict(new_look[180:])) >= 16
    assert not (learner._state.held_out or learner._state.adaptation)


def test_several_good_classes_all_pass(taught):
    other = [tiny.pixels(3, seed) for seed in range(34)]
    learner = taught((other[:24], "other"), (SPOTS, "spot"), good=["good", "other"])
    assert [(each.label, each.verdict) for each in learner.predict(other[24:])].count(("other", "pass")) >= 8


def test_copies_of_one_blank_image_give_finite_answers(make_learner):
    learner, blank = make_learner(good=["good"]), np.zeros((32, 32), np.uint8)
    learner.learn([blank] * 24, ["good"] * 24)
    assert [each.verdict for each in learner.predict([blank, GOOD[0]])] == ["pass", "reject"]
    learner.learn([blank], ["spot"])
    assert np.isfinite([each.confidence for each in learner.predict([blank, GOOD[0]])]).all()


def test_a_convnet_sees_only_the_region_and_its_heat_map_covers_the_whole_image(tmp_path):
    bundle = Bundle.load(tiny.write_bundle(tmp_path, "test_resnet"))
    learner = Learner(bundle, LearningConfig(good=["good"], region=(0.5, 0, 1, 0.5), adapt_blocks=1), device="cpu")
    learner.learn(GOOD, ["good"] * 24)
    images = [parts.part(99), parts.part(99, "spot", (0.2, 0.8)), parts.part(99, "spot", (0.88, 0.12))]
    clean, outside, inside = learner.predict(images, explain=True)
    assert outside.defect_score == pytest.approx(clean.defect_score, abs=1e-3)
    heat, side = np.array(inside.heatmap), learner._engine.backbone.taps.side
    assert (inside.verdict, heat.shape) == ("reject", (2 * side, 2 * side))
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row < side / 2 and column >= 1.5 * side
    assert (heat[side:] == heat.min()).all() and (heat[:, :side] == heat.min()).all()


def test_a_model_without_good_pays_nothing_and_its_encodings_are_refused(make_learner):
    plain = make_learner()
    plain.learn(encoded := plain.encode(GOOD), ["good"] * 24)
    (answer,) = plain.predict(GOOD[:1], explain=True)
    assert (encoded.patches, plain._state.gallery, answer.defect_score, answer.heatmap) == (None, (), None, None)
    with pytest.raises(InputError, match="patches"):
        make_learner(good=["good"]).learn(encoded, ["good"] * 24)
    with pytest.raises(ConfigError, match="adapt_blocks"):
        make_learner(good=["good"], adapt_blocks=99)


@pytest.mark.parametrize(("count", "rate"), [(20, 0.05), (100, 0.05), (100, 0.5), (40, 0.01)])
def test_the_threshold_rejects_later_scores_at_the_rate(count, rate):
    draws = torch.empty(2000, count).exponential_(generator=torch.Generator().manual_seed(0))
    beyond = np.exp([-verdict.threshold(scores, rate) for scores in draws])
    assert beyond.mean() == pytest.approx(rate, rel=0.15 if count * rate >= 1 else 0.3)


@given(st.integers(0, 2**31), st.integers(1, 3), st.integers(0, 3))
def test_the_likeliest_class_is_good_exactly_under_the_threshold(seed, good, defects):
    random = torch.Generator().manual_seed(seed)
    logits, margins = 20 * torch.randn(50, good + defects, generator=random), torch.randn(50, generator=random)
    shares = verdict.agreeing(logits, torch.arange(good + defects) < good, margins)
    with_the_rest = torch.cat([shares, 1 - shares.sum(1, keepdim=True)], dim=1)
    assert torch.equal(with_the_rest.argmax(1) < good, margins > 0)
