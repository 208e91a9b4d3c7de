"""A gradient step is the one that docs/method.md describes, and the steps make the model better."""

import pytest
import torch
from torch.nn import functional

from streamalign import LearningConfig
from streamalign.adaptation import guard
from streamalign.adaptation.records import Sample
from streamalign.adaptation.step import HEAD
from streamalign.model.engine import Engine
from tests.support import tiny


def shrunk(covariance, ratio):
    return (1 - ratio) * covariance + ratio * covariance.trace() / len(covariance) * torch.eye(len(covariance))


def test_two_steps_equal_the_whole_model_trained_by_torchs_adam(bundle, make_learner):
    config = LearningConfig(
        **tiny.LEARNING, method="streamalign", adapter="full", adapter_rate=1e-3, prior_shrinkage=0.8
    )
    engine, prior = Engine(bundle, config, torch.device("cpu")), bundle.prior
    model = bundle.encoder.build().double()
    blocks, start = model.blocks[-2:].requires_grad_(), [each.clone() for each in model.blocks[-2:].parameters()]
    head, targets = torch.zeros(4, 64, dtype=torch.float64, requires_grad=True), torch.arange(8) % 4
    adam = torch.optim.Adam([{"params": blocks.parameters(), "lr": 1e-3}, {"params": [head], "lr": 5e-3}])
    mean, covariance, ours = prior.mean.double(), (prior.between + prior.within).double(), engine.trainer.fresh()

    for step in range(2):
        encoded = make_learner().encode(tiny.batch(step, size=8, noise=120)[0])
        ours = engine.trainer.steps(
            ours, [[Sample(0, row % 4, 0, encoded.hidden[row], encoded.features[row]) for row in range(8)]]
        )

        features, share = model.forward_head(model.norm(blocks(encoded.hidden.double()))), 1 / (step + 5)
        seen = features.detach()
        moment = (1 - share) * (covariance + mean.outer(mean)) + share * seen.T @ seen / 8
        mean = (1 - share) * mean + share * seen.mean(0)
        covariance = moment - mean.outer(mean)
        current, target = map(torch.linalg.cholesky, (shrunk(covariance, 0.1), shrunk(prior.between.double(), 0.8)))
        aligned = (features - mean) @ current.inverse().T @ target.T
        blended = 0.1 * features + 0.9 * aligned
        if not step:
            head.data = functional.normalize(blended.detach().view(2, 4, -1).sum(0))
        classification = functional.cross_entropy(
            10 * functional.cosine_similarity(blended[:, None], head, dim=-1), targets
        )
        units, contrastive = functional.normalize(torch.cat([features, aligned])), 0
        for anchor in range(16):
            others = [each for each in range(16) if each != anchor]
            shares = (units[others] @ units[anchor] / 0.1).log_softmax(0)
            contrastive -= shares[torch.tensor(others) % 4 == anchor % 4].mean() / 16
        adam.zero_grad()
        (classification + 0.1 * contrastive).backward()
        adam.step()
        assert (ours.classification_loss, ours.contrastive_loss) == pytest.approx(
            (classification.item(), contrastive.item()), rel=1e-3
        )

    def moved(weights):
        return torch.cat([(new - old).flatten() for new, old in zip(weights, start, strict=True)])

    expected, found = moved(blocks.parameters()), moved(value for name, value in ours.weights.items() if name != HEAD)
    assert (found - expected).norm() < 0.05 * expected.norm()  # Adam magnifies the rounding of gradients near zero
    assert torch.allclose(ours.weights[HEAD].double(), head, atol=1e-3)


def test_classes_of_scattered_colours_are_learned_only_by_the_steps(make_learner):
    """No mean and no linear head on the frozen features tells them apart, so a rate of next to zero fails."""

    def accuracy(rate):
        learner = make_learner(method="streamalign", adapter="full", adapter_rate=rate, step_size=26, alpha=0)
        encoded, labels = learner.encode(tiny.batch(0, range(26), 52)[0]), [str(row % 26 % 3) for row in range(52)]
        for _ in range(15):
            learner.learn(encoded, labels)
        answers = learner.predict(tiny.batch(1, range(26), 52)[0])
        return sum(answer.label == label for answer, label in zip(answers, labels, strict=True)) / 52

    assert accuracy(1e-30) < 0.65
    assert accuracy(1e-3) > 0.8


def test_the_linear_head_is_torchs_linear_layer_from_zero(make_learner):
    learner = make_learner(method="streamalign", head="linear", alpha=0, adapter_rate=1e-30)
    layer = torch.nn.Linear(64, 3)
    adam = torch.optim.Adam([torch.nn.init.zeros_(each) for each in layer.parameters()], lr=5e-3)
    for number in range(3):
        images, labels = tiny.batch(number, range(3), 8)
        learner.learn(encoded := learner.encode(images), labels)
        adam.zero_grad()
        functional.cross_entropy(layer(encoded.features), torch.arange(8) % 3).backward()
        adam.step()
    found = learner._predictor().scores(encoded)["probabilities"]
    assert torch.allclose(found, layer(encoded.features).softmax(1), atol=1e-4)


@pytest.mark.parametrize("head", ["cosine", "linear"])
def test_a_merge_keeps_what_both_rows_were_trained_to(make_learner, head):
    learner = make_learner(method="streamalign", head=head)
    for number in range(4):
        learner.learn(*tiny.batch(number, range(8)))
    learner.merge("k0", "k1")
    assert [each.label for each in learner.predict([tiny.png(0, 9), tiny.png(1, 9)])] == ["k1", "k1"]
    assert learner._state.adaptation.trained[:3] == (0, 16, 8)


def test_rehearsal_separates_classes_that_never_shared_a_step(make_learner):
    def accuracy(rehearsals):
        learner = make_learner(method="streamalign", head="linear", rehearsals=rehearsals)
        for number in range(8):
            learner.learn(*tiny.batch(number, (number // 2 * 2, number // 2 * 2 + 1), noise=100))
        images, labels = tiny.batch(99, range(8), 80, noise=100)
        return sum(answer.label == label for answer, label in zip(learner.predict(images), labels, strict=True)) / 80

    assert accuracy(4) > accuracy(0) + 0.1


def test_rehearsed_samples_are_each_classs_latest_never_held_out_and_follow_corrections(make_learner):
    learner = make_learner(rehearsals=1, rehearsed=12)
    for number in range(6):
        learner.learn(*tiny.batch(number, (0, 0, 0, 1) if number else (2, 3), 20), range(20 * number, 20 * number + 20))

    def serials(label):
        state = learner._state
        return {each.serial for each in state.rehearsed if each.class_id == state.classes.ids[label]}

    assert [len(serials(f"k{kind}")) for kind in range(4)] == [3] * 4
    assert min(serials("k0")) >= 100
    assert not {each.serial for each in learner._state.held_out} & {each.serial for each in learner._state.rehearsed}
    erased, moved, left = serials("k2")
    learner.erase([erased])
    learner.relabel([moved], ["k3"])
    assert (serials("k2"), moved in serials("k3")) == ({left}, True)


def test_an_adapter_that_earns_no_weight_rests_between_trials_and_goes_on_once_it_earns_some(make_learner, monkeypatch):
    learner, mix = make_learner(audit_every=16, near_copies=False), {"memory": 0.1}
    monkeypatch.setattr(guard, "fit_mix", lambda *_: dict(mix))
    learner.learn(*tiny.batch(0, size=128))

    def stepped(number):
        before = learner._state.adaptation.steps
        learner.learn(*tiny.batch(number))
        return int(learner._state.adaptation.steps > before)

    assert [*map(stepped, range(1, 13))] == [1, 1, *[0] * 7, 1, 0, 0]
    mix |= {"adapted": 1.0}
    assert [*map(stepped, range(13, 17))] == [0, 0, 1, 1]
    assert LearningConfig.model_validate({}, context={"format": 2}).rest_after == 0
