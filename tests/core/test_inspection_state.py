"""An inspection model's state: corrections, bounds, regions and storage, with small encoders."""

import base64
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamalign import Bundle, ConfigError, InputError, Learner, LearningConfig, RefusedError, storage
from streamalign.encoder.taps import APPEARANCE
from streamalign.inspection import gallery, verdict
from streamalign.inspection.regions import pieces_of
from streamalign.marks import check_marks, connected, located, marks_in
from streamalign.memory.sources import KeptImage
from streamalign.model.changes import Mark
from streamalign.model.learn import Learn
from streamalign.model.recall import apply_recalling
from streamalign.model.solution import Solution
from streamalign.tensors import NEVER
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
    monkeypatch.setattr(gallery, "_MOST_GOOD", 88)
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
    heat, (side, _) = np.array(inside.heatmap), learner._state.gallery[0].shape
    assert inside.regions[0].box[0] >= 0.5 >= inside.regions[0].box[3]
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
    logits, margins = 20 * torch.randn(50, good + defects + 1, generator=random), torch.randn(50, generator=random)
    columns, margins[0], logits[:, -1] = torch.arange(good + defects + 1), 0, NEVER
    shares = verdict.agreeing(logits, columns < good, columns == columns[-1], margins, logits[:, 0] / 10)
    assert torch.equal(shares.argmax(1) < good, margins >= 0)


def test_a_stain_that_the_encoder_overlooks_counts_by_its_own_area(taught):
    learner = taught()
    stained = learner.encode(GOOD[:1])
    (grid,) = (each.clone() for each in stained.grids)
    grid[:2, :3, -APPEARANCE:] *= torch.tensor([0.8, 1.1, 0.8, 1, 1, 1])  # a sixth of the frame turns green
    for area, expected in ((0, "reject"), (0.15, "reject"), (0.2, "pass")):
        learner.configure(min_defect_area=area)
        assert learner.predict(replace(stained, patches=(grid,)))[0].verdict == expected


def test_one_variants_label_on_anothers_body_is_out_of_place(make_learner):
    def bottle(seed, body, label):
        pixels = np.full((48, 48, 3), [(200, 40, 40), (40, 40, 200)][body], float)
        pixels[:16, :16] = [(200, 200, 40), (40, 200, 40)][label]
        return (pixels + np.random.default_rng(seed).normal(0, 4, pixels.shape)).round().astype(np.uint8)

    learner = make_learner(good=["good"])
    learner.learn([bottle(seed, seed % 2, seed % 2) for seed in range(24)], ["good"] * 24)
    right, wrong = learner.predict([bottle(99, 0, 0), bottle(99, 0, 1)])
    assert right.verdict == "pass"
    assert wrong.regions[0].box[2:] == pytest.approx((1 / 3, 1 / 3), abs=0.01)


def test_being_good_belongs_to_the_class(taught):
    learner = taught((SPOTS, "spot"))
    threshold, before = answers(learner)
    learner.rename("good", "sound")
    learner.unalias("good")
    assert answers(learner) == (threshold, [("sound" if label == "good" else label, *rest) for label, *rest in before])
    with pytest.raises(RefusedError, match="relabel the samples"):
        learner.merge("sound", "spot")
    learner.learn(GOOD[:1], ["Good"])
    assert learner._predictor().solution.inspection.good == ("sound", "Good", "good")


def test_a_kind_that_was_once_called_defect_does_not_name_every_reject(taught):
    learner, black = taught((SPOTS, "defect")), [0 * GOOD[0]]
    learner.rename("defect", "spot")
    assert [(each.verdict, each.label) for each in learner.predict(black)] == [("reject", "defect")]


@pytest.mark.parametrize("how", ["rename", "merge"])
def test_a_reject_never_gets_a_name_of_good_parts(taught, how):
    learner = taught(*[(SPOTS, "defect")] * (how == "merge"))
    getattr(learner, how)(*{"rename": ("good", "defect"), "merge": ("defect", "good")}[how])
    (answer,) = learner.predict([0 * GOOD[0]])
    assert (answer.verdict, answer.label) == ("reject", "unnamed defect")


def test_a_false_reject_that_is_taught_as_good_passes_at_once(taught):
    learner = taught(([parts.part(seed) for seed in range(30, 70)], "good"))
    survey = learner._engine.method.views["patches"]._last.survey
    for odd in (tiny.pixels(3, 0), tiny.pixels(9, 0)):
        assert learner.predict([odd])[0].verdict == "reject"
        learner.learn([odd], ["good"])
        assert learner.predict([odd])[0].verdict == "pass"
    assert learner._engine.method.views["patches"]._last.survey is survey


def test_a_late_good_image_lends_its_oddest_patches(taught, monkeypatch):
    monkeypatch.setattr("streamalign.inspection.survey._RARE", 2)
    learner = taught(([parts.part(seed) for seed in range(30, 70)], "good"), ([tiny.pixels(3, 0)], "good"))
    last = learner._engine.method.views["patches"]._last
    late = last.survey.read(last.images)[-1]
    assert torch.equal(last.view.references.centres[1], late.image.patches(late.heat.topk(2).indices))


def test_frames_of_several_shapes_share_a_batch(taught):
    learner, frames = taught(), [GOOD[0], GOOD[1][:80], SPOTS[0], GOOD[2][:, :80]]
    learner.learn(frames, ["good", "good", "spot", "good"])
    found = learner.predict(frames, explain=True)
    assert [np.shape(each.heatmap) for each in found] == [(6, 6), (4, 9), (6, 6), (9, 4)]
    assert [each.defect_score for each in found] == pytest.approx(
        [learner.predict([each])[0].defect_score for each in frames], abs=0.01
    )


def test_marks_count_alike_whenever_and_however_they_come_and_go_with_their_sample(taught, make_learner, tmp_path):
    def mask(box):
        pixels = np.zeros((12, 12), np.uint8)
        pixels[round(12 * box[1]) : round(12 * box[3]), round(12 * box[0]) : round(12 * box[2])] = 1
        return {"mask": base64.b64encode(tiny.encoded(pixels)).decode()}

    corners = [(min(int(6 * x), 4) / 6, min(int(6 * y), 4) / 6) for x, y in parts.places(8, 1000)]
    boxes = [(x, y, x + 1 / 3, y + 1 / 3) for x, y in corners]
    polygons = [[(left, top), (right, top), (right, bottom), (left, bottom)] for left, top, right, bottom in boxes]
    early, late = taught(), taught((SPOTS, "spot"))
    early.learn(SPOTS, ["spot"] * 8, IDS, marks=[[{"box": each}] for each in boxes])
    unmarked = answers(late)
    late.mark(IDS, [[{"polygon": each}] for each in polygons])
    assert answers(late) == answers(early) != unmarked
    late.mark(IDS, [[]] * 8)
    assert answers(late) == unmarked
    assert len(late.learn(SPOTS, ["spot"] * 8, IDS, marks=[[mask(each)] for each in boxes]).skipped) == 8
    late.save(tmp_path / "model")
    assert answers(Learner.load(tmp_path / "model", device="cpu")) == answers(early)
    late.erase(IDS[:5])
    assert len(late._state.marks.keys) == 3
    late.relabel(IDS[5:6], ["good"])
    with pytest.raises(RefusedError, match="relabel it first"):
        late.mark(IDS[5:6], [[{"box": boxes[0]}]])
    with pytest.raises(RefusedError, match="no `good` classes"):
        make_learner().learn(SPOTS[:1], ["spot"], marks=[[{"box": boxes[0]}]])


def test_marks_bring_a_sample_back_that_has_left_the_gallery(taught):
    learner, kept = taught(), (KeptImage.of(b"a file"),)
    engine, pixels = learner._engine, learner._pixels(SPOTS[:1])
    state = engine.apply(learner._state, Learn(pixels, ["spot"], ["old"], kept=kept))[0]
    mark = Mark(("old",), check_marks([[{"box": [0, 0, 0.5, 0.5]}]], 1))
    new = apply_recalling(engine, replace(state, gallery=state.gallery[:-1]), mark, lambda *_: pixels)[0]
    found, expected = (engine.solve(each).inspection for each in (new, engine.apply(state, mark)[0]))
    assert (found.kinds, found.threshold) == (("spot",), expected.threshold)


def test_marking_old_samples_keeps_the_gallery_within_its_room(taught, monkeypatch):
    monkeypatch.setattr(gallery, "_MOST_DEFECTS", 3)
    learner, kept = taught(), tuple(KeptImage.of(each.encode()) for each in IDS)
    engine, pixels = learner._engine, learner._pixels(SPOTS)
    state = engine.apply(learner._state, Learn(pixels, ["spot"] * 8, IDS, kept=kept))[0]
    mark = Mark(tuple(IDS[:5]), check_marks([[{"box": [0, 0, 0.5, 0.5]}]] * 5, 5))
    new = apply_recalling(engine, state, mark, lambda images, _: [pixels[kept.index(each)] for each in images])[0]
    assert (len(new.gallery), len(new.gallery_keys & {*new.marks.by_key})) == (len(GOOD) + 3, 3)


@pytest.mark.parametrize(
    "mark",
    [
        {},
        {"box": [0.5, 0, 0.5, 1]},
        {"box": [0, 0, 20, 30]},
        {"polygon": [[0, 0], [1, 1]]},
        {"mask": "no"},
        {"bbox": []},
    ],
)
def test_a_bad_mark_names_its_image(mark):
    with pytest.raises(InputError, match="item 1") as caught:
        check_marks([None, [mark]], 2)
    assert caught.value.code == "invalid_marks"


def test_defects_found_and_false_regions_equal_a_hand_count():
    marks = marks_in(
        check_marks([[{"box": [0.1, 0.1, 0.2, 0.2]}, {"polygon": [[0.5, 0.5], [0.9, 0.5], [0.5, 0.9]]}]], 1)[0]
    )
    assert located(marks, [(0.15, 0.15, 0.3, 0.3), (0.8, 0.8, 0.9, 0.9), (0, 0, 1, 1)]) == ([True, False], 1)


@pytest.mark.parametrize("share", [0, 0.2, 0.42, 0.6, 1])  # pieces wind most at about 0.41
@pytest.mark.parametrize("shape", [(1, 1), (9, 13), (146, 146)])
def test_the_scorer_finds_the_pieces_that_scipy_does(shape, share):
    above = np.random.default_rng(0).random(shape) < share
    found, (expected, count) = pieces_of(torch.from_numpy(above)[None]).view(shape).numpy()[above], connected(above)
    assert len({*zip(found, expected[above], strict=True)}) == len({*found}) == count
