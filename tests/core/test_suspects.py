"""Suspects, on features whose true classes are known."""

import pytest
import torch

from streamalign import Encoded
from streamalign.memory import suspects


@pytest.fixture
def teach(make_learner, bundle):
    """Teaches batches of (true class, label), and returns the suspects with ids that end in the true class."""
    random = torch.Generator().manual_seed(0)
    variances, axes = torch.linalg.eigh(bundle.prior.within)
    root, width = (axes * (variances + 0.1 * variances.mean()).sqrt()).T, len(variances)
    centres = bundle.prior.mean + 1.5 * torch.randn(8, width, generator=random) @ root

    def run(batches, **config):
        learner = make_learner(method="memory", **config)
        for number, batch in enumerate(batches):
            kinds, labels = zip(*batch, strict=True)
            features = centres[list(kinds)] + torch.randn(len(kinds), width, generator=random) @ root
            ids = [f"{number}-{row}-{kind}" for row, kind in enumerate(kinds)]
            learner.learn(Encoded(torch.empty(len(kinds), 0), features), labels, ids)
        return learner._predictor().solution.catalogue

    return run


def doubted(catalogue):
    return catalogue.select(None, None, True, slice(None))[0]


def right(kinds, each):
    return [(kind, kind) for kind in kinds for _ in range(each)]


@pytest.mark.parametrize(("batches", "size", "cap"), [(1, 12, 1500), (1, 40, 1500), (3, 20, 1500), (1, 20, 24)])
def test_batches_of_one_mistake_do_not_vouch_for_themselves(teach, batches, size, cap):
    found = doubted(teach([right(range(4), 12), *[[(0, 1)] * size] * batches], class_cap=cap))
    assert [(each.label, each.suggestion, each.id[-1]) for each in found] == [("1", "0", "0")] * (batches * size)
    assert min(each.confidence for each in found) > 0.5


def test_a_mistake_that_was_shuffled_in_does_not_vouch_for_itself(teach):
    found = doubted(teach([[*right(range(4), 6), *[(0, 1)] * 3]] * 4))
    assert [(each.label, each.suggestion, each.id[-1]) for each in found] == [("1", "0", "0")] * 12


def test_single_slips_are_found(teach):
    found = doubted(teach([[*right(range(8), 5), (kind, (kind + 3) % 8)] for kind in range(4)]))
    assert sorted((each.id[-1], each.suggestion) for each in found) == [(kind, kind) for kind in "0123"]


@pytest.mark.parametrize(
    "batches",
    [
        pytest.param([right([0], 20)], id="one class"),
        pytest.param([right([kind], 20) for kind in range(4)], id="a batch for each class"),
        pytest.param([right([kind], size) for kind in range(4) for size in (30, 1)], id="a class cut unevenly"),
        pytest.param([right(range(3), 20), [(5, 1)] * 20], id="a class with a second look"),
    ],
)
def test_right_labels_are_left_alone(teach, batches):
    assert doubted(teach(batches)) == []


def test_the_quick_first_pass_drops_no_suspect(teach, monkeypatch):
    batches = [right(range(7), 3), [(0, 1), (2, 3), (4, 7)]]
    catalogue = teach(batches)
    quick = suspects.suspects(catalogue.rows, catalogue._memory)
    monkeypatch.setattr(suspects, "_own_pull", lambda *_: torch.inf)
    assert [each.row for each in quick] == [each.row for each in suspects.suspects(catalogue.rows, catalogue._memory)]
    assert quick
