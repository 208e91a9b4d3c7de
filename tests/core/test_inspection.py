"""What an inspection model answers, with the default encoder's real weights."""

import copy

import numpy as np
import pytest
import torch

from streamalign import Learner, LearningConfig
from streamalign.inspection import runs
from streamalign.model.scorer import Scorer
from tests.support import parts

PLACES = parts.places(6, 1000)


@pytest.fixture(scope="module")
def untaught():
    return Learner(config=LearningConfig(good=["good"]), device="cpu")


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
    assert verdicts(learner, seen["good"][24:]).count("pass") >= 10
    for answer, (x, y) in zip(learner.predict(seen["spot"], explain=True), PLACES, strict=True):
        row, column = np.unravel_index(np.argmax(answer.heatmap), (12, 12))
        assert max(abs(row + 0.5 - 12 * y), abs(column + 0.5 - 12 * x)) < 1.5
        assert (answer.verdict, answer.unknown) == ("reject", True)
        assert answer.confidence < 0.5
    assert learner.predict(seen["spot"][:1])[0].heatmap is None


def test_a_taught_kind_is_named_and_an_untaught_one_is_still_rejected(learner, seen):
    learner.learn(seen["spot"][:2], ["spot"] * 2)
    assert {each.label for each in learner.predict(seen["spot"][2:])} == {"spot"}
    assert verdicts(learner, seen["line"]) + verdicts(learner, seen["black"]) == ["reject"] * 7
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
    line = seen["line"]
    for _ in range(2):
        predictor = learner._predictor()
        exact = predictor.scorer(line.hidden, line.features, line.patches)
        roomy = Scorer(predictor.solution, predictor.backbone, predictor.views, predictor.config, True)(
            line.hidden, None, line.patches
        )
        roomy["probabilities"] = roomy["probabilities"][:, : len(learner.classes)]
        torch.testing.assert_close(roomy, exact, atol=1e-3, rtol=1e-3)
        learner.learn(seen["spot"][:2], ["spot"] * 2)
