"""A corrected model is the model that never saw the mistake."""

import numpy as np
import pytest

from streamalign import InputError, RefusedError
from tests.support import tiny

NOISE = 130  # enough that answers are uncertain, and so sensitive to any difference
PROBES = tiny.batch(999, noise=NOISE)[0]


def batch(number):
    return tiny.batch(number, noise=NOISE)


def assert_same(learner, expected):
    assert learner.classes == expected.classes
    for ours, theirs in zip(learner.predict(PROBES), expected.predict(PROBES), strict=True):
        assert {each.label: each.confidence for each in ours.top} == pytest.approx(
            {each.label: each.confidence for each in theirs.top}, abs=1e-4
        )


@pytest.fixture
def pair(make_learner):
    return make_learner(method="memory"), make_learner(method="memory")


@pytest.mark.parametrize("cap", [12, 1000])
def test_retract(make_learner, cap):
    learner, clean = (make_learner(method="memory", class_cap=cap) for _ in range(2))
    for number in range(8):
        images, labels = batch(number)
        if number == 3:
            wrong = learner.learn(images, ["typo", *labels[:-1]]).version
        else:
            learner.learn(images, labels)
            clean.learn(images, labels)
    assert learner.retract(wrong).removed == 16
    assert_same(learner, clean)
    with pytest.raises(RefusedError, match="retracted already"):
        learner.retract(wrong)


def test_retract_is_refused_past_the_window_or_across_a_delete(make_learner):
    learner = make_learner(method="memory", retract_window=32)
    for number in range(6):
        learner.learn(*batch(number))
    with pytest.raises(RefusedError, match="left the retract window"):
        learner.retract(1)
    with pytest.raises(RefusedError, match="not among"):
        learner.retract(7)
    learner.delete("k0")
    with pytest.raises(RefusedError, match="delete at version 7"):
        learner.retract(6)


@pytest.mark.parametrize("window", [20, 1000])
def test_a_merge_equals_learning_both_under_one_name(make_learner, window):
    learner, clean = (make_learner(method="memory", retract_window=window) for _ in range(2))
    for number in range(7):
        images, labels = batch(number)
        if number == 5:
            learner.merge("k0", "k2")
        learner.learn(images, labels)  # the source goes on sending k0
        clean.learn(images, [label.replace("k0", "k2") for label in labels])
    assert_same(learner, clean)


def test_delete(pair):
    learner, clean = pair
    for number in range(4):
        images, labels = batch(number)
        learner.learn(images, labels)
        clean.learn(
            *zip(*[(image, label) for image, label in zip(images, labels, strict=True) if label != "k1"], strict=True)
        )
    assert learner.delete("k1").removed == 16
    assert_same(learner, clean)
    assert learner.learn([tiny.png(1)], ["k1"]).new_classes == ("k1",)


def test_a_renamed_class_keeps_its_old_label_as_an_alias(make_learner):
    learner = make_learner()
    learner.learn(*tiny.batch(0))
    learner.rename("k0", "zero")
    assert learner.learn(*tiny.batch(1)).new_classes == ()
    assert (learner.classes["zero"], learner.predict([tiny.png(0, 5)])[0].label) == (8, "zero")
    for label, to, words in (("k1", "k0", "merge"), ("k9", "nine", "no class 'k9'")):
        with pytest.raises(RefusedError, match=words):
            learner.rename(label, to)
    learner.rename("zero", "k0")
    assert learner.classes["k0"] == 8


def test_sample_ids_skip_correct_and_erase(pair):
    learner, clean = pair
    images, labels = tiny.batch(0, size=40, noise=NOISE)
    learner.learn([*images, tiny.png(5)], ["k3", *labels[1:], "k0"], range(41))
    assert learner.learn(images[5:25], labels[5:25], range(5, 25)).skipped == tuple(range(20))
    report = learner.learn(images[:2], labels[:2], [0, 1])
    assert (report.corrected, report.skipped) == ((0,), (1,))
    with pytest.raises(RefusedError, match="replaced earlier samples"):
        learner.retract(report.version)
    report = learner.erase([40, "never"])
    assert (report.removed, report.warnings) == (1, ("the sample id 'never' is not known",))
    clean.learn(images, labels)
    assert_same(learner, clean)
    with pytest.raises(InputError, match="twice"):
        learner.learn(images[:2], labels[:2], [7, "7"])


def test_kept_images_go_with_their_batch_sample_or_class(make_learner):
    learner = make_learner(step_size=100, near_copies=False)

    def kept():
        return {sample.serial for sample in (*learner._state.held_out, *learner._state.waiting)}

    for number in range(5):
        learner.learn(*tiny.batch(number), range(16 * number, 16 * number + 16))
    assert kept() == set(range(80))
    learner.retract(2)
    assert (learner._state.audit.samples, len(learner._state.held_out)) == (12, 12)
    learner.erase([0])
    learner.delete("k3")
    assert kept() == {serial for serial in range(1, 80) if serial // 16 != 1 and serial % 4 != 3}


def test_wrong_labels_are_disputed(make_learner):
    learner = make_learner()
    for number in range(4):
        learner.learn(*tiny.batch(number))
    images, labels = tiny.batch(4)
    labels[2] = "k0"
    report = learner.learn(images, labels)
    assert [(each.index, each.label, each.suggestion) for each in report.disputed] == [(2, "k0", "k2")]
    assert np.isclose(report.accuracy_before, 15 / 16)


def test_a_new_class_does_not_count_against_the_accuracy(make_learner):
    learner = make_learner()
    assert learner.learn(*tiny.batch(0, range(2))).accuracy_before is None
    assert learner.learn(*tiny.batch(1, range(4))).accuracy_before == 1
