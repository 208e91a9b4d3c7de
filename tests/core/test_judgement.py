"""The guard, confidence, novelty and drift, on Gaussian features whose truth is known."""

from collections import Counter

import pytest
import torch

from streamalign import Encoded, LearningConfig
from streamalign.adaptation import guard
from streamalign.adaptation.mix import Evidence, fit_mix
from streamalign.evaluation.scores import Point
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from tests.support import tiny


class World:
    def __init__(self, bundle, separation, **config):
        self.engine = Engine(bundle, LearningConfig(method="memory", **config), torch.device("cpu"))
        self.random = torch.Generator().manual_seed(0)
        self.means = separation * self.noise(20, 64)
        self.state = self.engine.start()

    def noise(self, *shape):
        return torch.randn(shape, generator=self.random)

    def draw(self, shares, count, shift=0):
        ids = torch.multinomial(torch.tensor(shares, dtype=torch.float), count, True, generator=self.random)
        return Encoded(torch.empty(count, 0), self.means[ids] + self.noise(count, 64) + shift), ids

    def learn(self, shares, count, shift=0):
        for _ in range(count // 100):
            encoded, ids = self.draw(shares, 100, shift)
            self.state, _ = self.engine.apply(self.state, Learn(encoded, [str(each) for each in ids.tolist()]))
        self.predictor = self.engine.predictor(self.engine.solve(self.state))
        return self.predictor.solution.memory

    def score(self, shares):
        encoded, ids = self.draw(shares, 4000)
        answers = [(each.label, each.confidence, each.unknown) for each in self.predictor.predict(encoded, 1)]
        return Point.of(0, [str(each) for each in ids.tolist()], answers)


def test_confidence_is_calibrated_and_a_twentieth_of_known_images_is_unknown(bundle):
    world = World(bundle, 0.35)
    world.learn([1] * 10, 1000)
    point = world.score([1] * 10)
    assert 60 < point.accuracy < 95
    assert point.calibration_error < 0.04
    assert 0.03 < point.unknown_rate < 0.08


@pytest.mark.parametrize("classes", [1, 2])
def test_with_few_classes_strangers_are_unknown_and_few_known_images_are(bundle, classes):
    world = World(bundle, 1.5)
    world.learn([1] * classes, 400)
    assert 0.02 < world.score([1] * classes).unknown_rate < 0.09
    assert world.score([0] * classes + [1] * 10).unknown_rate > 0.9


@pytest.mark.parametrize("few", [2, 3, 4])
def test_a_class_of_a_few_samples_leaves_strangers_unknown(bundle, few):
    world = World(bundle, 1.5)
    world.state, _ = world.engine.apply(world.state, Learn(world.draw([0, 1], few)[0], ["1"] * few))
    world.learn([1], 100)
    assert world.score([1]).unknown_rate < 0.05
    assert world.score([0, 0] + [1] * 10).unknown_rate > 0.9


def test_the_observed_prior_trades_recall_of_a_rare_class_for_fewer_false_alarms(bundle):
    worlds = [World(bundle, 0.2, class_prior=prior) for prior in ("uniform", "observed")]
    for world in worlds:
        world.learn([95, 5], 3000)
    uniform, observed = (world.score([95, 5]) for world in worlds)
    assert observed.calibration_error < 0.02
    assert observed.recall["0"] > uniform.recall["0"] + 5
    assert observed.recall["1"] < uniform.recall["1"] - 5


def test_drift_is_quiet_until_the_images_change_and_clears_once_they_are_learned(bundle):
    world, shift = World(bundle, 1), torch.full((64,), 0.4)
    memory = world.learn([1] * 10, 5000)

    def window(shares, moved=0):
        return memory.drift(world.draw(shares, 256, moved)[0].features)

    assert all(score < 1 and mix < 0.25 for score, mix in (window([1] * 10) for _ in range(100)))
    score, mix = window([5, 5, 1])
    assert score < 1 < window([1] * 10, shift)[0]
    assert mix > 0.25
    assert window([7] * 10 + [3] * 10)[0] > 1
    memory = world.learn([1] * 10, 1000, shift)
    assert window([1] * 10, shift)[0] < 1


def mixed(solved, columns, **scores):
    usual = dict.fromkeys(scores, 0.5) | {"memory": 0.2}
    return fit_mix(Evidence(scores, columns, torch.ones(len(columns)), solved.log_prior), usual)


@pytest.mark.parametrize(("signal", "trusted"), [(0, False), (-2, False), (2, True)])
def test_the_adapted_view_gets_weight_only_where_it_helps(bundle, signal, trusted):
    world = World(bundle, 0.3)
    memory = world.learn([1] * 10, 1000)
    encoded, ids = world.draw([1] * 10, 300)
    columns = torch.tensor([world.state.classes.ids[str(each)] for each in ids.tolist()])
    scores = memory.plda.scores(memory.plda.project(encoded.features))[:, :-1]
    head = world.noise(300, 10) + signal * torch.nn.functional.one_hot(columns)
    weights = mixed(memory, columns, memory=scores, adapted=head, neighbours=0 * head)
    assert [*weights] == ["memory", "adapted"] if trusted else [*weights] == ["memory"]


def test_a_few_held_out_samples_that_are_all_right_do_not_make_the_mix_overconfident(bundle):
    world = World(bundle, 0.3)
    memory = world.learn([1] * 10, 1000)
    columns = torch.arange(30) % 10
    head = 5.0 * torch.nn.functional.one_hot(columns)
    weights = mixed(memory, columns, memory=0 * head, adapted=head, neighbours=head)
    assert 1 < weights["adapted"] + weights.get("neighbours", 0) <= 2


def test_neighbours_tell_apart_classes_whose_means_coincide(bundle):
    world = World(bundle, 1.5)
    world.means[1], world.means[3] = -world.means[0], -world.means[2]
    engine = Engine(bundle, LearningConfig(step_size=10**6), torch.device("cpu"))  # the adapter never moves
    hidden = engine.backbone.hidden(engine.backbone.blank(1))

    def draw(count):
        encoded, ids = world.draw([1] * 4, count)
        return Encoded(hidden.expand(count, -1, -1), encoded.features), ["ab"[each // 2] for each in ids.tolist()]

    state, _ = engine.apply(engine.start(), Learn(*draw(400)))
    assert state.audit.memory_accuracy < 0.62
    encoded, labels = draw(300)
    answers = engine.predictor(engine.solve(state)).predict(encoded, 1)
    assert sum(answer.label == label for answer, label in zip(answers, labels, strict=True)) > 0.62 * 300


@pytest.mark.parametrize(("class_prior", "mixed"), [("uniform", False), ("observed", True)])
def test_the_memory_answers_alone_while_most_classes_are_too_small_to_audit(
    make_learner, monkeypatch, class_prior, mixed
):
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.05, "adapted": 1.0, "neighbours": 0.5})
    learner = make_learner(class_prior=class_prior)

    def is_mixed():
        return learner._engine.solve(learner._state).weights["neighbours"] > 0

    learner.learn(*tiny.batch(0, range(2), size=64))
    assert is_mixed()
    learner.learn(*tiny.batch(1, range(2, 6), size=4))
    assert is_mixed() == mixed
    learner.learn(*tiny.batch(2, range(2, 6), size=16))
    assert is_mixed()


def test_the_held_out_set_is_capped_fair_recent_and_never_trained_on(make_learner):
    learner = make_learner(held_out=12, near_copies=False, rest_after=0)
    for number in range(20):
        learner.learn(*tiny.batch(number, range(3) if number < 5 else [1, 2], 12))
    state = learner._state
    assert Counter(sample.class_id for sample in state.held_out) == {0: 4, 1: 4, 2: 4}
    assert min(sample.serial for sample in state.held_out if sample.class_id) >= 200
    assert sum(state.adaptation.trained) + len(state.waiting) + len(state.held_out) == 240
