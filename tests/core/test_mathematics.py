"""Each formula against an independent calculation in float64."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from streamalign import LearningConfig
from streamalign.adaptation.alignment import Geometry, Reference, Transport, contrastive_loss
from streamalign.adaptation.carry import Carry
from streamalign.bundle import Prior
from streamalign.memory import plda
from streamalign.memory.ledger import Ledger, Page
from streamalign.memory.plda import Plda
from streamalign.memory.statistics import Statistics
from streamalign.tensors import shrink

WIDTH = 6
NO_CAP = 10**9


def shrunk(matrix, ratio):
    return (1 - ratio) * matrix + ratio * np.trace(matrix) / len(matrix) * np.eye(len(matrix))


def covariance(random, rank=WIDTH):
    factor = random.normal(size=(rank, WIDTH))
    return factor.T @ factor


def make_prior(random):
    parts = (random.normal(size=WIDTH), covariance(random, 3), covariance(random) / 5)
    return Prior(*(torch.tensor(part, dtype=torch.float32) for part in parts))


def labeled(random, count, classes=3):
    ids = np.arange(count) % classes
    return 40 + 3 * random.normal(size=(classes, WIDTH))[ids] + random.normal(size=(count, WIDTH)), ids


def streamed(features, ids, cuts=(), cap=NO_CAP):
    statistics = Statistics.empty(WIDTH)
    for rows in np.split(np.arange(len(ids)), sorted(cuts)):
        if len(rows):
            statistics = statistics.added(torch.tensor(features[rows]), torch.tensor(ids[rows]), cap)
    return statistics


def assert_same(left, right):
    for name, value in vars(left).items():
        other = getattr(right, name)
        assert value is other or torch.allclose(value.double(), other.double(), atol=1e-8), name


@given(st.integers(0, 999), st.integers(1, WIDTH), st.sampled_from([0.1, 0.8]), st.booleans())
def test_the_transported_covariance_is_the_reference(seed, rank, shrinkage, adds_mean):
    random = np.random.default_rng(seed)
    prior, mean, current = make_prior(random), random.normal(size=WIDTH), covariance(random, rank)
    reference = Reference.of(prior, LearningConfig(prior_shrinkage=shrinkage, add_prior_mean=adds_mean))
    transport = Transport.between(Geometry(torch.tensor(mean), torch.tensor(current)), reference)
    source, target = shrunk(current, 0.1), shrunk(prior.between.numpy(), shrinkage)
    matrix = transport.blend(1.0)[0].numpy()
    assert np.allclose(matrix.T @ source @ matrix, target, atol=1e-3)
    assert np.allclose(transport(torch.tensor(mean).float()[None]), adds_mean * prior.mean, atol=1e-5)

    features, (matrix, offset) = torch.tensor(random.normal(size=(3, WIDTH))).float(), transport.blend(0.3)
    assert np.allclose(features @ matrix + offset, 0.7 * features + 0.3 * transport(features), atol=1e-4)
    blended = matrix.numpy().T @ source @ matrix.numpy()
    distances = [np.linalg.norm(each - target) / np.linalg.norm(target) for each in (source, blended)]
    assert transport.distances(0.3) == pytest.approx(distances, rel=1e-3)


def test_float32_is_enough_for_the_worst_covariance_at_vit_bs_width():
    """One direction has nearly all the variance, and the mean is far from zero."""
    random = torch.Generator().manual_seed(0)
    features = 50 + torch.randn(40, 32, 768, generator=random) * torch.tensor([300.0] + [1.0] * 767)
    features = features @ torch.linalg.qr(torch.randn(768, 768, generator=random)).Q
    prior = Prior(torch.zeros(768), torch.eye(768), torch.eye(768))
    found, exact = Geometry.start(prior), Geometry(prior.mean.double(), 2 * prior.within.double())
    for batch in features:
        found, exact = found.toward(batch, 0.1), exact.toward(batch.double(), 0.1)
    factor = np.linalg.cholesky(shrunk(exact.covariance.numpy(), 0.1))
    expected = np.linalg.solve(factor, (batch - exact.mean).numpy().T).T
    aligned = Transport.between(found, Reference.of(prior, LearningConfig()))(batch).numpy()
    assert np.linalg.norm(aligned - expected) < 1e-3 * np.linalg.norm(expected)


def test_running_geometry_is_that_of_the_mixture():
    features = torch.tensor(labeled(np.random.default_rng(0), 40)[0]).float()
    geometry = Geometry.start(make_prior(np.random.default_rng(1))).toward(features[:30], 1).toward(features[30:], 0.25)
    assert np.allclose(geometry.mean, features.mean(0), atol=1e-6)
    assert np.allclose(geometry.covariance, np.cov(features.numpy().T, bias=True), atol=1e-5)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.sampled_from([0.07, 0.1, 1.0]))
def test_the_contrastive_loss_is_a_plain_double_loop(labels, temperature):
    features, aligned = np.random.default_rng(len(labels)).normal(size=(2, len(labels), WIDTH))
    vectors, both, losses = [row / np.linalg.norm(row) for row in (*features, *aligned)], labels * 2, []
    for a, anchor in enumerate(vectors):
        terms = {b: math.exp(anchor @ other / temperature) for b, other in enumerate(vectors) if b != a}
        losses.append(np.mean([-math.log(terms[p] / sum(terms.values())) for p in terms if both[p] == both[a]]))
    found = contrastive_loss(torch.tensor(features), torch.tensor(aligned), torch.tensor(labels), temperature)
    assert float(found) == pytest.approx(np.mean(losses), abs=1e-9)


@given(st.integers(0, 999), st.sets(st.integers(0, 40)))
def test_streaming_statistics_are_a_batch_solve_in_any_order(seed, cuts):
    random = np.random.default_rng(seed)
    features, ids = labeled(random, 40)
    order = random.permutation(40)
    statistics = streamed(features[order], ids[order], cuts)
    means = np.array([features[ids == each].mean(0) for each in range(3)])
    assert statistics.counts.tolist() == [14, 13, 13]
    assert np.allclose(statistics.means, means)
    assert np.allclose(statistics.scatter, (features - means[ids]).T @ (features - means[ids]))


def test_merging_and_leaving_out_equal_never_having_differed():
    features, ids = labeled(np.random.default_rng(0), 30)
    whole = streamed(features, ids)
    assert_same(whole.merged(0, 2), streamed(features, np.where(ids == 0, 2, ids)))
    rest = whole.leaving_out(torch.tensor(features[:7]), torch.tensor(ids[:7]))
    assert_same(rest, streamed(features[7:], ids[7:]))
    assert rest.seen.dtype == torch.int64


def test_a_class_at_its_cap_follows_a_change_and_leaves_others_alone():
    random = np.random.default_rng(0)
    features = np.concatenate([random.normal(size=(3000, WIDTH)), 10 + random.normal(size=(600, WIDTH))])
    ids = (np.arange(3600) >= 5).astype(np.int64)
    statistics = streamed(features, ids, range(0, 3600, 10), cap=100)
    assert (statistics.counts.tolist(), statistics.seen.tolist()) == ([5, 100], [5, 3595])
    assert np.allclose(statistics.means[0], features[:5].mean(0))
    assert np.allclose(statistics.means[1], 10, atol=0.3)


@pytest.mark.parametrize("cap", [20, NO_CAP])
def test_taking_a_batch_out_of_the_ledger_is_exact_even_while_evidence_fades(cap):
    features, ids = (torch.tensor(each) for each in labeled(np.random.default_rng(0), 900))

    def ledger_of(versions):
        ledger = Ledger(Statistics.empty(WIDTH), Statistics.empty(WIDTH))
        for version in versions:
            rows = torch.arange(10 * version, 10 * version + 10)
            ledger = ledger.added(Page(rows, rows // 10, ids[rows], 0 * rows, features[rows]), cap, window=300)
        return ledger

    whole = ledger_of(range(90))
    assert 300 <= sum(map(len, whole.pages)) < 600
    edited = whole.edited(lambda page: page[page.versions != 85], cap)
    assert_same(edited.total, ledger_of(version for version in range(90) if version != 85).total)


def reference_scores(features, ids, prior, queries):
    """The two-covariance model in the original space, with no change of basis."""
    classes = np.unique(ids)
    means = np.array([features[ids == each].mean(0) for each in classes])
    scatter = (features - means[ids]).T @ (features - means[ids])
    within = shrunk((scatter + 100 * prior.within.double().numpy()) / (len(ids) - len(classes) + 100), 0.1)
    between, centre, columns = shrunk(prior.between.double().numpy(), 0.3), means.mean(0), []
    for count, mean in zip([*np.bincount(ids), 0], [*means, centre], strict=True):
        doubt = np.linalg.inv(np.linalg.inv(between) + count * np.linalg.inv(within))
        expected = centre + doubt @ (count * np.linalg.solve(within, mean - centre))
        columns.append(multivariate_normal(expected, within + doubt).logpdf(queries))
    return np.array(columns).T


def test_the_memory_gives_the_log_densities_of_the_model():
    random = np.random.default_rng(0)
    prior, (features, ids) = make_prior(random), labeled(random, 23)
    plda = Plda.solve(streamed(features[:13], ids[:13]), torch.arange(3), prior)
    found = plda.scores(plda.project(torch.tensor(features[13:]).float())).numpy()
    expected = reference_scores(features[:13], ids[:13], prior, features[13:])
    assert np.allclose(found - found[0, 0], expected - expected[0, 0], rtol=1e-3, atol=1e-2)


def test_float32_is_enough_for_the_memory_when_a_few_directions_hold_nearly_all_the_variance():
    random, width, ids = torch.Generator().manual_seed(0), 768, torch.arange(200) % 10
    turn = torch.linalg.qr(torch.randn(width, width, generator=random)).Q * torch.arange(1, width + 1)[:, None] ** -2.0
    features = (torch.randn(200, width, generator=random) + 3 * torch.randn(10, width, generator=random)[ids]) @ turn
    statistics = Statistics.empty(width).added(features, ids, 1000)
    prior = Prior(features.mean(0), statistics.means.T.cov().float(), turn.T @ turn)
    found = (solved := Plda.solve(statistics, torch.arange(10), prior)).scores(solved.project(features))[:, :-1]

    within = shrink(plda.within_covariance(statistics, prior), plda.WITHIN_SHRINKAGE)
    between, centre = shrink(prior.between.double(), plda.BETWEEN_SHRINKAGE), statistics.means.mean(0)
    gain = torch.linalg.solve(between + within / 20, between)
    offsets = (features - centre)[:, None] - (statistics.means - centre) @ gain
    expected = -0.5 * (offsets @ (within + between - between @ gain).inverse() * offsets).sum(-1)
    assert torch.allclose(found.log_softmax(1).double(), expected.log_softmax(1), rtol=1e-3, atol=1e-2)


def test_left_out_scores_match_a_memory_that_never_saw_the_sample():
    random = np.random.default_rng(0)
    prior, (features, ids) = make_prior(random), labeled(random, 120, classes=40)
    plda = Plda.solve(streamed(features, ids), torch.arange(40), prior)
    points, rows = plda.project(torch.tensor(features[:10]).float()), np.arange(10)
    others = [reference_scores(np.delete(features, at, 0), np.delete(ids, at), prior, features[at]) for at in rows]
    expected = np.array([scores[-1] - scores[at] for at, scores in enumerate(others)])

    def error(scores):
        return np.abs((scores[:, -1] - scores[rows, rows]).numpy() - expected).mean()

    assert error(plda.scores_left_out(points, torch.tensor(ids[:10]))) < 0.15 * error(plda.scores(points))


@pytest.mark.parametrize("classes", [1, 2, 8])
def test_left_out_cosines_match_a_memory_that_never_saw_the_sample(classes):
    random = np.random.default_rng(0)
    prior, (features, ids) = make_prior(random), labeled(random, 24, classes=classes)
    samples, columns = torch.tensor(features).float(), torch.tensor(ids)
    partners = torch.where(torch.arange(24) % 2 == 0, columns, 0)

    def solved(rows):
        return Plda.solve(streamed(features[rows], ids[rows]), torch.arange(classes), prior)

    expected = []
    for at in range(24):
        rest = solved(np.arange(24) != at)
        expected.append(torch.cosine_similarity(rest.project(samples[at]), rest.means[partners[at]], dim=0))
    plda = solved(np.arange(24))
    found = torch.cosine_similarity(*plda.pairs_left_out(plda.project(samples), columns, partners))
    assert torch.allclose(found, torch.stack(expected), atol=2e-3)


def test_the_memory_is_carried_through_a_change_of_the_features():
    random = np.random.default_rng(0)
    prior, (frozen, ids) = make_prior(random), labeled(random, 6000, classes=12)
    adapted = torch.tensor(frozen @ np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0] + 5).float()
    statistics, paired = streamed(frozen, ids), ids < 10  # two classes are never seen in the adapted view
    carry = Carry.fit(torch.tensor(frozen[paired]), adapted[paired], torch.tensor(ids[paired]), statistics, prior)
    answers = carry.head(statistics, torch.arange(12))(adapted[~paired]).argmax(1)
    assert (answers.numpy() == ids[~paired]).mean() > 0.9
