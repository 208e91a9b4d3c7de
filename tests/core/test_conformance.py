"""What every learner must do, with every adapter."""

import json

import numpy as np
import pytest
import torch

from streamalign import Bundle, InputError, Learner, LearningConfig, NoClassesError, UpdateError, storage
from streamalign.adaptation import guard
from tests.support import tiny

VARIANTS = [
    {"method": "memory"},
    {"method": "streamalign", "geometry": "batch"},
    {"method": "streamalign", "head": "linear"},
    {"method": "guarded", "head": "linear"},
    {"method": "guarded", "rehearsals": 1, "rehearsed": 20},
    *(
        {"method": method, "adapter": adapter}
        for method in ("streamalign", "guarded")
        for adapter in ("lora", "full", "dualprompt")
    ),
    {"method": "streamalign", "adapter": "dualprompt", "adapt_blocks": 99},
]
PROBES = tiny.batch(999, range(6), 12, noise=60)[0]


@pytest.fixture(params=VARIANTS, ids=lambda variant: "-".join(map(str, variant.values())))
def fresh(request, make_learner, monkeypatch):
    # The guard would rightly give a tiny random adapter no weight, and leave the mixed path untested.
    monkeypatch.setattr(guard, "fit_mix", lambda *_: {"memory": 0.05, "adapted": 1.0, "neighbours": 0.5, "colour": 0.1})
    return lambda: make_learner(**request.param)


def teach(learner, numbers):
    for number in numbers:
        learner.learn(*tiny.batch(number, range(3 if number < 3 else 6), 15))
    return learner


def shares(learner, images=PROBES):
    answers = learner.predict(images, top_k=99)
    return np.array(
        [[each.confidence for each in sorted(answer.top, key=lambda each: each.label)] for answer in answers]
    )


def test_learns_classes_that_appear_mid_stream(fresh):
    learner = teach(fresh(), range(10))
    images, labels = tiny.batch(500, range(6), 30)
    assert (
        np.mean([answer.label == label for answer, label in zip(learner.predict(images), labels, strict=True)]) >= 0.8
    )
    assert sum(learner.classes.values()) == 150
    assert np.allclose(shares(learner).sum(1), 1, atol=1e-5)


def test_an_answer_is_the_same_alone_and_in_a_batch(fresh):
    learner = teach(fresh(), range(10))
    alone = np.concatenate([shares(learner, [image]) for image in PROBES])
    assert np.allclose(alone, shares(learner), atol=2e-3)


def test_predicting_changes_no_state(fresh):
    disturbed = teach(fresh(), range(5))
    before = storage.dumps(disturbed._state)
    disturbed.predict(PROBES, explain=True)
    assert content(storage.dumps(disturbed._state)) == content(before)
    assert np.array_equal(shares(teach(disturbed, range(5, 10))), shares(teach(fresh(), range(10))))


def content(data):
    """The header's keys come in any order."""
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def test_save_load_continue_equals_an_unbroken_run(fresh, tmp_path):
    teach(fresh(), range(6)).save(tmp_path / "model")
    resumed = teach(Learner.load(tmp_path / "model", device="cpu"), range(6, 12))
    assert np.array_equal(shares(resumed), shares(teach(fresh(), range(12))))


def test_cached_trunk_output_gives_the_same_model(fresh):
    cached = fresh()
    for number in range(6):
        images, labels = tiny.batch(number, range(3 if number < 3 else 6), 15)
        cached.learn(cached.encode(images), labels)
    assert np.array_equal(shares(cached), shares(teach(fresh(), range(6))))


def test_single_images_class_by_class(fresh):
    learner = fresh()
    with pytest.raises(NoClassesError):
        learner.predict(PROBES)
    for kind in range(4):
        for seed in range(5):
            report = learner.learn([tiny.png(kind, seed)], [kind])
            assert report.new_classes == (() if seed else (str(kind),))
            assert str(kind) in [each.label for each in learner.predict([tiny.png(kind, 99)])[0].top]
    labels = [answer.label for answer in learner.predict([tiny.png(kind, 77) for kind in range(4)])]
    # A linear head starts at zero, and two steps do not teach it four classes.
    assert labels == list("0123") or (learner.config.method, learner.config.head) == ("streamalign", "linear")


def test_a_failed_update_leaves_the_model_as_it_was(fresh):
    learner = teach(fresh(), range(4))
    images, labels = tiny.batch(50, range(8))
    with pytest.raises(InputError, match="image 3"):
        learner.learn([*images[:3], b"not an image", *images[4:]], labels)
    poisoned = learner.encode(images)
    poisoned.features[5] = float("nan")
    with pytest.raises(UpdateError, match="non-finite"):
        learner.learn(poisoned, labels)
    assert np.array_equal(shares(teach(learner, range(4, 8))), shares(teach(fresh(), range(8))))


def test_a_non_finite_gradient_step_leaves_the_model_as_it_was(make_learner):
    learner = teach(make_learner(method="streamalign"), range(4))
    images, labels = tiny.batch(50, range(8), 32)
    poisoned = learner.encode(images)
    poisoned.hidden[20] = float("inf")  # past the first steps of this update
    with pytest.raises(UpdateError, match="non-finite"):
        learner.learn(poisoned, labels)
    assert np.array_equal(shares(teach(learner, [4])), shares(teach(make_learner(method="streamalign"), range(5))))


def test_the_adapter_does_not_depend_on_how_the_stream_is_cut(make_learner):
    whole, single = make_learner(method="streamalign"), make_learner(method="streamalign")
    images, labels = tiny.batch(0, size=40)
    encoded = whole.encode(images)
    whole.learn(encoded, labels)
    for row, label in enumerate(labels):
        single.learn(encoded[row : row + 1], [label])
    assert np.allclose(shares(whole), shares(single), atol=1e-6)


@pytest.mark.parametrize("adapter", ["lora", "full"])
def test_a_convnet_learns_too(adapter, tmp_path):
    bundle = Bundle.load(tiny.write_bundle(tmp_path, "test_resnet"))
    learner = teach(Learner(bundle, LearningConfig(**tiny.LEARNING, method="streamalign", adapter=adapter)), range(6))
    assert learner._state.adaptation.feature_shift > 0
    assert [answer.label for answer in learner.predict([tiny.png(kind, 7) for kind in range(3)])] == ["k0", "k1", "k2"]


@pytest.mark.parametrize("adapter", ["lora", "full", "dualprompt"])
def test_the_served_view_is_the_trained_one_and_every_weight_gets_a_gradient(make_learner, adapter):
    learner = make_learner(adapter=adapter)
    encoded, adapter = learner.encode(PROBES), learner._engine.trainer.adapter
    random = torch.Generator().manual_seed(0)
    weights = {
        name: (value + 0.05 * torch.randn(value.shape, generator=random)).requires_grad_()
        for name, value in adapter.initial(random).items()
    }
    trained = adapter.bind(weights)(encoded.hidden, encoded.features)
    assert torch.allclose(trained, adapter.freeze(weights)(encoded.hidden, encoded.features), atol=1e-4)
    assert not torch.allclose(trained, encoded.features, atol=1e-2)
    gradients = torch.autograd.grad(
        trained[:, 0].sum() + adapter.penalty(weights, encoded.features), list(weights.values())
    )
    assert all(gradient.any() for gradient in gradients)
