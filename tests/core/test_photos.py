"""Near-copies, colour, names and sure labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from streamalign import Encoded, InputError, Learner, LearningConfig, RefusedError
from streamalign.bundle import Prior
from streamalign.encoder import text
from streamalign.encoder.colours import COLOURS
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.dataset import Dataset
from streamalign.memory.copies import Likeness
from streamalign.memory.plda import Plda
from streamalign.memory.review import Pool
from streamalign.memory.statistics import Statistics
from tests.support import tiny


class Scenes:
    """Gaussian classes at the prior's scale."""

    def __init__(self, learner, separation, classes=6):
        engine, self.random = learner._engine, torch.Generator().manual_seed(0)
        self.scale, self.hidden = (engine.bundle.prior.spread / 64) ** 0.5, learner.encode([tiny.png(0)]).hidden
        self.means = separation * self.noise(classes)

    def noise(self, count):
        return self.scale * torch.randn(count, 64, generator=self.random)

    def draw(self, count, frames=1):
        ids = torch.arange(count) % len(self.means)
        features = (self.means[ids] + self.noise(count)).repeat_interleave(frames, 0) + self.noise(count * frames) / 20
        return Encoded(self.hidden.expand(len(features), -1, -1), features), ids.repeat_interleave(frames).tolist()


def figures(learner, encoded, labels):
    answers = learner.predict(encoded)
    rows = [
        (each.label == str(label), each.confidence, each.unknown) for each, label in zip(answers, labels, strict=True)
    ]
    return np.mean(rows, axis=0)


@pytest.mark.parametrize(("method", "many"), [("memory", 4), ("guarded", 4), ("guarded", 12)])
def test_the_frames_of_an_object_count_as_one(make_learner, method, many):
    found = []
    for frames in (1, many):
        scenes = Scenes(learner := make_learner(method=method, step_size=10**6), 0.4)
        test = scenes.draw(1200)
        learner.learn(*scenes.draw(120, frames))
        found.append(figures(learner, *test))
    assert found[1] == pytest.approx(found[0], abs=0.06)
    assert found[1][2] < 0.1
    assert method == "memory" or 0.5 < learner._state.audit.mix_accuracy < found[1][0] + 0.05


@pytest.mark.parametrize(("modes", "expected"), [("own", 2 * 3), ("none", 2 * 60 / 8), ("shared", 2 * 60 / 8)])
def test_many_frames_are_one_object_unless_the_camera_makes_all_images_alike(modes, expected):
    random, ids = torch.Generator().manual_seed(0), torch.arange(120) % 2
    looks = {"own": torch.arange(120) % 6, "none": ids, "shared": torch.arange(120) // 2 % 3}[modes]
    features = torch.randn(6, 64, generator=random)[looks] + torch.randn(120, 64, generator=random) / 10
    groups = len(Likeness(features, torch.zeros(120, 0), ids, 64.0).copies().unique())
    assert groups == expected if modes == "own" else groups >= expected


@pytest.mark.parametrize("separation", [0, 0.7])
def test_with_two_photos_a_class_the_audit_lies_between_the_accuracy_with_one_and_with_both(make_learner, separation):
    scenes = Scenes(learner := make_learner(step_size=10**6), separation, classes=100)
    encoded, labels = scenes.draw(200)
    learner.learn(replace(encoded, colours=torch.rand(200, COLOURS, generator=scenes.random).half()), labels)
    (half := make_learner(method="memory")).learn(encoded[:100], labels[:100])
    audit, test = learner._state.audit, scenes.draw(500)
    assert "colour" not in audit.weights
    assert (
        figures(half, *test)[0] - (0 if separation else 0.04) < audit.mix_accuracy < figures(learner, *test)[0] + 0.04
    )


@pytest.mark.parametrize("method", ["memory", "guarded"])
def test_a_class_of_near_copies_past_its_cap_follows_a_change(make_learner, method):
    scenes = Scenes(learner := make_learner(method=method, step_size=10**6, class_cap=40), 1.0, classes=2)
    for number in range(12):
        if number == 2:
            scenes.means[0] += 3 * scenes.noise(1)[0]
        learner.learn(*scenes.draw(8, frames=8))
    assert figures(learner, *scenes.draw(100))[0] > 0.95


def test_frames_that_differ_score_as_in_a_memory_that_lacks_them_all():
    random, width, ids = torch.Generator().manual_seed(0), 256, torch.tensor([0] * 4 + [0, 1, 2] * 6)
    features = 2 * torch.randn(3, width, generator=random)[ids] + torch.randn(22, width, generator=random)
    groups, shares = torch.tensor([0] * 4 + [*range(4, 22)]), torch.tensor([0.25] * 4 + [1] * 18)
    prior = Prior(torch.zeros(width), 4 * torch.eye(width), torch.eye(width))
    total = Statistics.empty(width).added(features, ids, 1000)
    ours, lacking = (
        Plda.solve(total.leaving_out(features, ids, None, gone), torch.arange(3), prior)
        for gone in (1 - shares, (groups == 0).float())
    )
    found, expected = (
        ours.scores_left_out(ours.project(features), ids, groups),
        lacking.scores(lacking.project(features)),
    )
    torch.testing.assert_close(*(each[:4, 0] - each[:4, -1] for each in (found, expected)), rtol=0.2, atol=0)


def test_frames_with_one_wrong_label_do_not_vouch_for_each_other(make_learner):
    scenes = Scenes(learner := make_learner(method="memory"), 1.0)
    encoded, labels = scenes.draw(60, frames=4)
    learner.learn(encoded, [1] * 4 + labels[4:], range(240))
    catalogue = learner._predictor().solution.catalogue
    found, _ = catalogue.select(None, None, True, slice(None))
    assert [(each.id, each.suggestion) for each in found] == [(str(row), "0") for row in range(4)]
    listed, total = catalogue.select(None, None, False, slice(8), duplicates=True)
    assert (total, [each.group for each in listed]) == (240, [1] * 4 + [2] * 4)


def test_a_split_keeps_near_copies_on_one_side(make_learner, tmp_path):
    items, engine = [], make_learner()._engine
    for kind, frame in np.ndindex(20, 4):
        (path := tmp_path / f"{kind}-{frame}.png").write_bytes(tiny.png(kind, frame, noise=2))
        items.append((path, "ab"[kind % 2]))
    data = Dataset.encode(items, cache := EncodingCache(tmp_path / "cache", engine.backbone))
    tested = set(data.split(engine.bundle.prior.spread)[1].keys)
    cache.close()
    assert sorted(np.isin(data.keys, [*tested]).reshape(20, 4).sum(1)) == [0] * 16 + [4] * 4


@pytest.mark.parametrize(("confidence", "expected"), [(0.95, [4]), (0.1, [2, 2])])
def test_the_less_sure_their_answer_the_more_alike_a_groups_images_must_be(confidence, expected):
    angles = torch.tensor([0, 0, 0.75, 0.75])
    points, ones = torch.stack([angles.cos(), angles.sin()], dim=1), torch.ones(4)
    points = functional.normalize(torch.cat([points, 0.45 * torch.eye(4)], dim=1))
    pool = Pool(torch.arange(4), points, ones, 0 * ones.long(), confidence * ones, points[:0])
    assert [*map(len, pool.groups())] == expected


def test_with_one_picture_a_class_a_stranger_is_unknown(make_learner):
    scenes = Scenes(learner := make_learner(), 2.0, classes=12)
    encoded, labels = scenes.draw(240)
    learner.learn(encoded[:6], labels[:6])
    answers = learner.predict(encoded[12:])
    unknown, is_known = np.array([each.unknown for each in answers]), np.array(labels[12:]) < 6
    assert unknown[~is_known].mean() > 0.9
    assert {each.sure_label for each in answers} == {None}


def lamps(learner, count, seed, telling):
    """Features that hardly tell the classes apart, and a small lamp whose colour may."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    images = random.integers(60, 200, (count, 1, 1, 1)) + random.integers(-20, 20, (count, 32, 32, 3))
    lit = labels if telling else random.integers(0, 3, count)
    images[:, 13:19, 13:19] = np.array([(230, 30, 30), (30, 220, 40), (240, 170, 20)])[lit, None, None]
    encoded = learner.encode([*images.astype(np.uint8)])
    features = torch.tensor(random.normal(size=(count, 64)) + 0.2 * labels[:, None], dtype=torch.float32)
    return replace(encoded, features=features), labels.tolist()


@pytest.mark.parametrize("telling", [True, False])
def test_colour_gets_weight_only_where_it_tells(make_learner, telling):
    learner = make_learner(step_size=10**6)
    learner.learn(*lamps(learner, 90, 0, telling))
    assert bool(learner._predictor().solution.weights.get("colour")) == telling
    assert (figures(learner, *lamps(learner, 90, 1, telling))[0] > 0.95) == telling


def test_sure_labels_are_right_as_often_as_asked_and_fall_back_on_parents(make_learner):
    scenes = Scenes(learner := make_learner(step_size=10**6), 0.5)
    scenes.means[1] = scenes.means[0] + 0.1 * scenes.noise(1)[0]
    names = ["Apple > Gala", "Apple > Fuji", "Pear > Anjou", "Leek", "Lime", "Kiwi"]
    encoded, ids = scenes.draw(900)
    learner.learn(encoded, [names[each] for each in ids])
    (encoded, ids), coverages = scenes.draw(3000), []
    for target in (0.9, 0.98):
        learner.configure(target_precision=target)
        sure = [(each.sure_label, names[id_]) for each, id_ in zip(learner.predict(encoded), ids, strict=True)]
        right = [truth.startswith(label) for label, truth in sure if label]
        assert np.mean(right) > target - 0.02
        assert len(right) / 3000 == pytest.approx(learner.coverage, abs=0.1)
        coverages.append(len(right) / 3000)
    assert coverages[0] > coverages[1] > 0.3
    assert [label for label, _ in sure].count("Apple") > 300
    solution = learner._predictor().solution
    assert (solution.needs_photos()[:4], solution.confusions()[0][0][0]) == ([True, True, False, False], "Apple > Fuji")


def test_a_class_with_one_picture_does_not_get_its_neighbours_label_as_a_sure_one(make_learner):
    scenes = Scenes(learner := make_learner(step_size=10**6), 1.5)
    scenes.means[5] = scenes.means[0] + 0.1 * scenes.noise(1)[0]
    encoded, ids = scenes.draw(300)
    rows = [row for row, id_ in enumerate(ids) if id_ != 5]
    learner.learn(encoded[rows], [ids[row] for row in rows])
    assert learner.coverage > 0.9
    learner.learn(encoded[[5]], [5])
    assert {each.sure_label for each in learner.predict(scenes.draw(60)[0])} == {None}
    learner.configure(target_precision=0.8)
    assert learner.coverage > 0.9


@pytest.fixture
def reader(bundle, monkeypatch):
    """A learner whose text tower reads "k3" as the direction of that kind's images."""
    learner = Learner(tiny.reading_text(bundle), LearningConfig(**tiny.LEARNING), device="cpu")
    means = torch.stack([learner.encode(tiny.batch(7, [kind], 8)[0]).features.mean(0) for kind in range(6)])
    monkeypatch.setattr(text, "_read", lambda texts: functional.normalize(means[[int(each[-2]) for each in texts]]))
    return learner


def test_names_answer_alone_and_beside_photos(reader, tmp_path):
    images, labels = tiny.batch(9, range(6), 60)
    assert reader.add_classes(labels[:6]).new_classes == tuple(labels[:6])
    assert figures(reader, images, labels)[0] > 0.9
    for number in range(3):
        reader.learn(*tiny.batch(number, range(3), 24))
    assert [*reader.classes.values()] == [24, 24, 24, 0, 0, 0]
    for half in (range(3), range(3, 6)):
        assert figures(reader, *tiny.batch(10, half, 30))[0] > 0.85
    reader.save(tmp_path / "model")
    assert Learner.load(tmp_path / "model", device="cpu").predict(images) == reader.predict(images)


def test_a_name_follows_its_class_through_corrections(reader):
    def answers():
        return [each.label for each in reader.predict([tiny.png(kind, 5) for kind in range(4)])]

    reader.add_classes(["k0", "k1", "k2", "k3"])
    reader.retract(reader.learn(*tiny.batch(0, [0, 4], 8)).version)
    reader.rename("k1", "one")
    assert (answers(), sum(reader.classes.values())) == (["k0", "one", "k2", "k3"], 0)
    reader.merge("k2", "k0")
    reader.delete("k3")
    assert reader.classes == {"k0": 0, "one": 0}
    assert set(answers()) == {"k0", "one"}


def test_training_goes_on_after_a_merge_into_a_class_that_has_had_no_step(reader):
    reader.learn(*tiny.batch(0, range(3), 48))
    reader.add_classes(["k3", "k4", "k5"])
    reader.merge("k0", "k5")
    steps = reader._state.adaptation.steps
    reader.learn(*tiny.batch(1, [1, 2, 3], 48))
    new = reader._state.adaptation
    assert new.steps > steps
    assert [len(each["head"]) for each in (new.weights, new.first_moments, new.second_moments)] == [6] * 3


def test_names_that_cannot_be_added(make_learner, reader):
    with pytest.raises(RefusedError, match="cannot read text, and siglip can"):
        make_learner().add_classes(["k0"])
    with pytest.raises(InputError, match="one description for each label"):
        reader.add_classes(["k0", "k1"], ["red"])
    assert [*map(text.phrase, ["Fruit > Pear > Anjou", "Apple > Red_Apple", "Oat-Milk"])] == [
        "anjou pear",
        "red apple",
        "oat milk",
    ]
