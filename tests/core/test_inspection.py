"""What an inspection model answers, with the default encoder's real weights."""

import copy
import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from bench.inspection import bottles, frames
from streamalign import Learner, LearningConfig
from streamalign.inspection import oddness, runs, survey
from streamalign.model.scorer import Scorer
from tests.support import parts

PLACES = parts.places(6, 1000)


@pytest.fixture(scope="module")
def untaught():
    return Learner(config=LearningConfig(good=["good"], image_size=168), device="cpu")


@pytest.fixture(scope="module")
def seen(untaught):
    sets = {"good": [parts.part(seed) for seed in range(36)], "black": [np.zeros((9, 9), np.uint8)]}
    sets |= {kind: parts.defective(kind, 6) for kind in ("spot", "line")}
    return {name: untaught.encode(images) for name, images in sets.items()}


@pytest.fixture
def learner(untaught, seen):
    learner = copy.copy(untaught)
    learner.learn(seen["good"][:24], ["good"] * 24)
    return learner


def verdicts(learner, encoded):
    return [each.verdict for each in learner.predict(encoded)]


def test_good_parts_alone_reject_defects_and_show_where_they_are(learner, seen):
    assert verdicts(learner, [parts.part(seed) for seed in range(24, 84)]).count("pass") >= 50
    for answer, (x, y) in zip(learner.predict(seen["spot"], explain=True), PLACES, strict=True):
        row, column = np.unravel_index(np.argmax(answer.heatmap), (12, 12))
        assert max(abs(row + 0.5 - 12 * y), abs(column + 0.5 - 12 * x)) < 1.5
        assert (answer.verdict, answer.label, answer.unknown) == ("reject", "defect", True)
        left, top, right, bottom = answer.regions[0].box
        assert left < x < right and top < y < bottom
        assert answer.regions[0].area <= (right - left) * (bottom - top) + 1e-4 < 0.3
    assert learner.predict(seen["spot"][:1])[0].heatmap is None


def test_a_taught_kind_is_named_and_an_untaught_one_is_still_rejected(learner, seen):
    learner.learn(seen["spot"][:2], ["spot"] * 2)
    assert {each.label for each in learner.predict(seen["spot"][2:])} == {"spot"}
    assert verdicts(learner, seen["line"]) + verdicts(learner, seen["black"]) == ["reject"] * 7
    assert [(each.label, each.regions[0].label) for each in learner.predict(seen["black"])] == [
        ("defect", "frame: dark")
    ]
    learner.learn(seen["line"][:2], ["line"] * 2)
    assert [each.label for kind in ("spot", "line") for each in learner.predict(seen[kind][2:])] == [
        *["spot"] * 4,
        *["line"] * 4,
    ]


def test_label_confidence_and_verdict_agree_at_any_live_rate(learner, seen):
    learner.learn(seen["spot"][:2], ["spot"] * 2)
    learner.learn(seen["line"][:2], ["line"] * 2)
    rejected = []
    for rate in (0.001, 0.3, 0.8):
        learner.configure(false_reject_rate=rate)
        answers = [each for encoded in (seen["good"][24:], seen["line"]) for each in learner.predict(encoded)]
        for each in answers:
            assert (each.verdict == "pass") == (each.label == "good") == (each.defect_score <= learner.defect_threshold)
            assert sum(candidate.confidence for candidate in each.top) == pytest.approx(1)
            assert bool(each.regions) == (each.verdict == "reject")
            assert not (each.unknown and each.verdict == "pass")
        rejected.append(sum(each.verdict == "reject" for each in answers[:12]))
    assert 0 == rejected[0] < rejected[1] < rejected[2]


def test_too_few_good_images_are_named(untaught, seen):
    learner = copy.copy(untaught)
    learner.learn(seen["spot"][:1], ["spot"])
    assert learner.predict(seen["spot"][:1])[0].defect_score is None
    for count in (1, 19):
        learner.learn(seen["good"][learner.classes.get("good", 0) : count], ["good"] * (1 if count == 1 else 18))
        (answer,) = learner.predict(seen["line"][:1])
        assert (answer.verdict, learner.defect_threshold) == (None, None)
        assert np.isfinite(answer.defect_score)
        assert learner.predict(seen["good"][30:31])[0].label == "unjudged"
        assert f"{count} of 20" in learner.warnings[0]
    learner.learn(seen["good"][19:20], ["good"])
    assert (verdicts(learner, seen["black"]), learner.warnings) == (["reject"], ())
    learner.configure(false_reject_rate=0.01)
    assert "keeps 20 and the rate needs 100" in learner.warnings[0]


def test_near_copies_share_a_fold_however_far_apart_they_came(untaught):
    learner, count = copy.copy(untaught), 8
    learner.learn([parts.part(seed, view=view) for view in range(3) for seed in range(count)], ["good"] * 3 * count)
    assert "near-copies of about 8 parts" in learner.warnings[0]
    folds = learner._engine.method.views["patches"]._last.survey.folds.view(3, count)
    assert (folds == folds[0]).all()
    assert len(folds.unique()) == runs.FOLDS


def test_defects_taught_as_good_lead_the_suspects_and_lower_the_recall(learner, seen):
    learner.learn(seen["spot"][:1], ["good"], ["slip"])
    solution = learner._predictor().solution
    (first, *_), _ = solution.catalogue.select(None, None, True, slice(5))
    assert (first.id, first.suggestion) == ("slip", None)
    assert [each.tolist() for each in solution.recalls()] == [[25], [24]]
    learner.learn(seen["line"][:1], ["line"])  # a kind's only part can be judged by no other
    assert [each.tolist() for each in learner._predictor().solution.recalls()] == [[25, 0], [24, 0]]


def test_spare_rows_for_a_graph_change_no_answer(learner, seen):
    (line,) = seen["line"].runs()
    for _ in range(2):
        predictor = learner._predictor()
        exact = predictor.scorer(line.hidden, line.features, line.patches)
        roomy = Scorer(predictor.solution, predictor.backbone, predictor.views, predictor.config, True)(
            line.hidden, line.features, line.patches
        )
        roomy["probabilities"] = roomy["probabilities"][:, : len(predictor.labels)]
        torch.testing.assert_close(roomy, exact, atol=1e-3, rtol=1e-3)
        learner.learn(seen["spot"][:2], ["spot"] * 2)


def test_a_frame_that_has_gone_wrong_is_rejected_by_name_and_usual_light_is_not(untaught):
    learner = copy.copy(untaught)
    learner.learn([*map(bottles.bottle, range(23)), frames.changed(bottles.bottle(0), "empty")], ["good"] * 24)
    sound = bottles.bottle(30)
    faults, lights = (
        learner.predict([frames.changed(sound, how) for how in each]) for each in (frames.FAULTS, frames.LIGHTS)
    )
    assert [(each.verdict, each.label) for each in faults] == [("reject", "defect")] * len(faults)
    assert [each.regions[0].label for each in faults] == [f"frame: {how}" for how in frames.FAULTS]
    assert [each.verdict for each in lights] == ["pass"] * len(lights)


def test_noise_on_a_blown_out_background_is_no_miscount(untaught):
    def cut_out(seed):
        frame = Image.new("L", (parts.SIDE,) * 2, 255)
        frame.paste(Image.fromarray(parts.part(seed)[:84, :84]), (42, 42))
        return frame

    learner = copy.copy(untaught)
    learner.learn([*map(cut_out, range(24))], ["good"] * 24)
    encoded = learner.encode([frames.changed(cut_out(seed), "dimmer") for seed in range(30, 36)])
    scores = learner._predictor().scores(next(encoded.runs()))
    assert scores["faults"][:, 0].max() < learner.defect_threshold


def test_too_many_or_too_few_pieces_are_rejected_wherever_they_lie(untaught):
    def tray(seed, pieces):
        random, image = np.random.default_rng(seed), Image.new("L", (parts.SIDE,) * 2, 255)
        for place in random.permutation(16)[:pieces]:
            centre = 21 + 42 * np.array(divmod(place, 4)) + random.integers(-6, 7, 2)
            ImageDraw.Draw(image).circle(centre.tolist(), 12, 60)
        return image

    learner = copy.copy(untaught)
    learner.learn([tray(seed, 5) for seed in range(30)], ["good"] * 30)
    found = [verdicts(learner, [tray(seed, pieces) for seed in range(100, 106)]) for pieces in (1, 5, 10)]
    assert [each.count("reject") for each in found] in ([6, 0, 6], [6, 1, 6])


def test_a_flaw_that_was_let_through_passes_but_vouches_less_than_a_common_look(learner, seen):
    learner.learn(seen["spot"][:1], ["good"])
    learner.learn(seen["good"][24:], ["good"] * 12)
    assert verdicts(learner, seen["spot"][:1]) == ["pass"]
    (bank,) = learner._predictor().solution.inspection.view.references.centres
    column, row = (int(12 * each) for each in PLACES[0])
    assert 0.02 < oddness.distances(seen["spot"].grids[0][row, column, : bank.shape[1]].float(), bank) < 0.1


def test_a_washed_out_board_is_rejected_though_some_good_ones_are_nearly_bare(make_learner):
    def board(tracks):
        pixels = np.full((96, 96), 255, np.uint8)
        pixels[4 : 4 + 8 * tracks : 8, : 8 * tracks] = 0
        return Image.fromarray(pixels)

    learner = make_learner(good=["good"], image_size=96)
    learner.learn([board(1 + seed % 11).rotate(90 * (seed % 4)) for seed in range(24)], ["good"] * 24)
    (answer,) = learner.predict([frames.changed(board(11), "washed out")])
    assert answer.regions[0].label == "frame: washed out"


def test_a_small_spot_of_colour_is_a_region_and_no_fault_of_the_frame(learner):
    image = np.stack([parts.part(30)] * 3, axis=-1)
    image[30:54, 110:134] = (220, 20, 20)
    left, top, right, bottom = (region := learner.predict([image])[0].regions[0]).box
    assert (region.label, region.area < 0.3) == ("defect", True)
    assert left < 122 / 168 < right and top < 42 / 168 < bottom


def test_a_class_is_confused_with_what_its_recall_missed(learner, seen):
    learner.learn(seen["spot"], ["spot"] * 6)
    learner.learn(seen["good"][24:28], ["spot"] * 4)
    solution = learner._predictor().solution
    tested, recalled = solution.recalls()
    assert [sum(count for _, count in each) for each in solution.confusions()] == (tested - recalled).tolist()
    assert solution.confusions()[1][0][0] == "good"


def test_a_few_good_parts_that_lie_elsewhere_leave_the_threshold_to_the_bank():
    bank, place = torch.linspace(0, 1, 40), torch.cat([torch.linspace(0, 1, 38), torch.tensor([9.0, 10])])
    tail = oddness.standard(bank, survey._standardizing(bank, 0, math.inf))[-2:].mean()
    assert oddness.standard(place, survey._standardizing(place, 0, math.inf))[-2:].mean() > 2 * tail
    assert oddness.standard(place, survey._standardizing(place, 0, float(tail)))[-2:].mean() == pytest.approx(tail)


def test_a_region_under_the_least_area_does_not_count(learner, seen):
    (answer,) = learner.predict(seen["spot"][:1])
    for share, verdict in ((0.99, "reject"), (1.01, "pass")):
        learner.configure(min_defect_area=share * max(each.area for each in answer.regions))
        (again,) = learner.predict(seen["spot"][:1])
        assert (again.verdict, again.defect_score > learner.defect_threshold) == (verdict, verdict == "reject")
    assert verdicts(learner, seen["black"]) == ["reject"]


def test_marks_name_each_region_of_a_part_with_two_kinds_of_defect(learner):
    def both(seed, spot, line):
        image = np.minimum(parts.part(seed, "spot", spot), parts.part(seed))
        return np.where(parts.part(seed, "line", line) > 220, 235, image).astype(np.uint8)

    def around(x, y, label):
        return {"box": [x - 0.1, y - 0.06, x + 0.1, y + 0.06], "label": label}

    places = [((0.2 + 0.2 * at, 0.2), (0.8 - 0.2 * at, 0.8)) for at in range(4)]
    images = [both(50 + at, *each) for at, each in enumerate(places)]
    learner.learn(images[:3], ["bad"] * 3, marks=[[around(*a, "spot"), around(*b, "line")] for a, b in places[:3]])
    (answer,) = learner.predict(images[3:])
    assert answer.label == "bad"
    assert {(each.label, each.box[1] < 0.5) for each in answer.regions} == {("spot", True), ("line", False)}


def test_what_is_missing_moved_or_doubled_on_an_aligned_part_is_rejected(untaught):
    learner = copy.copy(untaught)
    learner.learn([bottles.bottle(seed) for seed in range(30)], ["good"] * 30)
    kinds = ["good", "good", "fill", "no label", "label moved", "two labels"]
    answers = learner.predict([bottles.bottle(100 + at, kind) for at, kind in enumerate(kinds)], explain=True)
    assert [each.verdict for each in answers] == ["pass"] * 2 + ["reject"] * 4
    assert not learner.warnings  # bottles of one flavour and pose are no near-copies
    assert len(answers[0].heatmap) > 1.5 * len(answers[0].heatmap[0])
