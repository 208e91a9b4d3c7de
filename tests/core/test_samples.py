"""Samples have ids, names and times, and can be found, explained and relabeled."""

import pytest
import torch

from streamalign import ConfigError, InputError, Learner, RefusedError
from streamalign.adaptation import guard
from streamalign.model.scorer import Scorer
from tests.core.test_corrections import PROBES, assert_same, batch
from tests.support import tiny


def listed(learner, label=None, version=None, suspect=False):
    return learner._predictor().solution.catalogue.select(label, version, suspect, slice(None))[0]


@pytest.mark.parametrize("cap", [12, 1000])
def test_a_relabel_equals_having_taught_the_right_label(make_learner, cap):
    learner, clean = (make_learner(method="memory", class_cap=cap) for _ in range(2))
    for number in range(6):
        images, labels = batch(number)
        clean.learn(images, ["rare", *labels[1:]] if number == 2 else labels)
        learner.learn(images, ["k1", "typo", "k0", *labels[3:]] if number == 2 else labels)
    wrong = [each.id for each in listed(learner, version=3)][::-1][:3]
    learner.relabel(wrong, ["rare", "k1", "k2"])
    assert_same(learner, clean)
    with pytest.raises(RefusedError, match="'never' is not in the retract window"):
        learner.relabel(["never"], ["k0"])


def test_a_sample_without_an_id_gets_one_that_lasts_and_erases_it(make_learner, tmp_path):
    learner, files = make_learner(near_copies=False), sorted(tiny.write_classes(tmp_path, count=6).rglob("*.png"))
    learner.learn(files, [file.parent.name for file in files])
    learner.save(tmp_path / "model")
    learner, before = Learner.load(tmp_path / "model"), listed(learner)
    assert listed(learner) == before
    assert (len({each.id for each in before}), before[0].name, before[0].time > 0) == (24, "5.png", True)
    (example, *_) = learner.predict(files[4:5], explain=True)[0].examples
    assert (example.id, example.label, example.similarity) == (before[-5].id, "k0", pytest.approx(1, abs=1e-3))
    assert learner.learn(files[4:5], ["k0"], [example.id]).skipped == (0,)
    assert (learner.erase([example.id]).removed, len(learner._state.held_out)) == (1, 3)


@pytest.mark.parametrize(
    ("known", "new", "words"),
    [
        ("flat washer", "flat  washer", "spaces"),
        ("nut", "nu\u200bt", "invisible"),
        ("1", "1.0", "number"),
        ("0.5", "00.50", "number"),
        ("1", "10", None),
    ],
)
def test_labels_that_look_alike_get_a_warning(make_learner, known, new, words):
    warnings = make_learner(method="memory").learn([tiny.png(0), tiny.png(1)], [known, new]).warnings
    assert [words in each for each in warnings] == ([True] if words else [])


def test_an_image_under_two_labels_and_an_alias_get_warnings_and_an_alias_can_be_freed(make_learner):
    learner = make_learner(method="memory")
    learner.learn([tiny.png(0), tiny.png(1)], ["pear", "apple"], [1, 2])
    assert "'apple', 'plum'" in learner.learn([tiny.png(1)], ["plum"], [3]).warnings[0]
    learner.rename("pear", "orange")
    assert "join the class 'orange'" in learner.learn([tiny.png(0, 1)], ["pear"]).warnings[0]
    learner.unalias("pear")
    assert learner.learn([tiny.png(2)], ["pear"]).new_classes == ("pear",)


def test_changed_settings_answer_as_if_the_model_was_made_with_them(make_learner, tmp_path):
    settings = {"class_prior": "observed", "unknown_rate": 0.5}
    learner, made = make_learner(method="memory"), make_learner(method="memory", **settings)
    for each in (learner, made):
        each.learn(*tiny.batch(0, [0, 0, 0, 1], 64, noise=200))
    assert learner.predict(PROBES) != made.predict(PROBES)
    learner.configure(**settings)
    learner.save(tmp_path / "model")
    loaded = Learner.load(tmp_path / "model")
    assert (loaded.predict(PROBES), loaded.config) == (made.predict(PROBES), made.config)
    with pytest.raises(ConfigError, match="alpha is fixed"):
        learner.configure(alpha=0.1)


def test_one_array_is_not_taken_for_a_list_of_its_rows(make_learner):
    with pytest.raises(InputError, match="one image"):
        make_learner().encode(tiny.pixels(0, 0))


def test_spare_room_in_the_scorer_changes_no_score(make_learner, monkeypatch):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.05, "adapted": 1.0, "neighbours": 0.5})
    learner = make_learner()
    learner.learn(*tiny.batch(0, size=64, noise=130))
    predictor, hidden = learner._predictor(), learner.encode(PROBES).hidden
    plain = predictor.scorer(hidden)
    roomy = Scorer(predictor.solution, predictor.backbone, predictor.views, predictor.config, padded=True)(hidden)
    assert roomy["probabilities"].shape[1] == 64
    assert torch.allclose(roomy["probabilities"][:, :4], plain["probabilities"], atol=1e-5)
    assert torch.equal(roomy["novelty"], plain["novelty"])
