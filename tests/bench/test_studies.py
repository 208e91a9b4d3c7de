"""The studies run, and each of their parts does what docs/paper.md says."""

import pytest
import torch
from torch.nn import functional

from bench.studies import __main__ as command
from bench.studies import heads, oml, study
from bench.studies.learner import BaseLearner
from bench.studies.preparation import Preparer
from bench.studies.tuning import best_rate
from streamalign import LearningConfig
from streamalign_prep import PrepConfig, prepare
from tests.support import tiny

CENTRES = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))


def samples(classes):
    targets = torch.tensor(classes).repeat(16)
    return CENTRES[targets] + 0.3 * torch.randn(len(targets), 64, generator=torch.Generator().manual_seed(1)), targets


def new_head(name, bundle):
    head = heads.HEADS[name](4, bundle.prior, LearningConfig())
    head.seen = 4
    return head


@pytest.mark.parametrize("name", heads.HEADS)
def test_only_the_mask_spares_the_classes_that_a_batch_lacks(bundle, name):
    head, (features, targets) = new_head(name, bundle), samples([2, 3])
    head.loss(features, features, targets).backward()
    assert head.weight.grad[2:].any()
    assert bool(head.weight.grad[:2].any()) != name.startswith("mask")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mask", {"alpha": 0, "contrastive_weight": 0}),
        ("mask + StreamAlign", {"geometry": "batch"}),
        ("mask + StreamAlign, running", {}),
    ],
)
def test_the_masked_rows_are_the_products_learner(bundle, make_learner, name, settings):
    product = make_learner(method="streamalign", head="linear", **settings)
    ours = BaseLearner(product._engine.backbone, bundle.prior, product.config, name, 4)
    for kinds in ([0, 1], [1, 2], [2, 3, 0]):
        images, labels = tiny.batch(kinds[0], kinds, 8)
        product.learn(encoded := product.encode(images), labels)
        ours.learn(encoded, labels)
    adapted = ours.adapter.freeze(ours.weights)(encoded.hidden, encoded.features)
    expected = product._predictor().scores(encoded)["probabilities"]
    assert torch.allclose(ours.head.answer(adapted, encoded.features).softmax(1), expected, atol=1e-3)


def test_slca_answers_with_a_copy_of_the_head_that_has_lost_its_bias_to_new_classes(bundle):
    head, (features, targets) = new_head("SLCA", bundle), samples([0, 1, 2, 3])
    head.loss(features, features, targets)
    head.bias.data[3] = 1
    assert torch.equal(head.answer(features, features).argmax(1), targets)
    assert head.logits(features).argmax(1).tolist() == [3] * 64
    drawn, expected = torch.cat([head.draw(0) for _ in range(40)]), features[targets == 0].T.cov()
    assert (drawn.T.cov() - expected).norm() < 0.1 * expected.norm()


def test_mvp_compares_each_samples_gradient_with_the_batchs_and_learns_its_masks(bundle):
    head, (features, targets) = new_head("MVP", bundle), samples([0, 0, 1, 2])
    head.weight.data, mask = 0.02 * CENTRES.roll(1, 0), features[:, :4].sigmoid()
    losses = functional.cross_entropy(mask * head.logits(features), targets, reduction="none")
    each = torch.stack([torch.autograd.grad(loss, head.weight, retain_graph=True)[0] for loss in losses])
    expected = 1 - functional.cosine_similarity(each[range(64), targets], each.mean(0)[targets])
    assert torch.allclose(head.ignored(features, mask, targets), expected, atol=1e-5)
    head.loss(features, features, targets).backward()
    assert head.keys.grad.any()
    assert torch.equal(head.masks.grad.any(1), head.uses > 1)


def test_oml_uses_each_image_once_and_its_gradient_passes_through_the_heads_steps():
    labels = torch.arange(96) % 12
    episodes = list(oml.episodes(labels, 32, torch.Generator().manual_seed(0)))
    assert sorted(torch.cat([part for episode in episodes for part in episode]).tolist()) == list(range(96))
    assert all(len(labels[run].unique_consecutive()) == len(labels[run].unique()) < 7 for run, _ in episodes)
    features, targets = samples([0, 1])
    loss = oml.meta_loss(torch.zeros(4, 64), features.requires_grad_(), targets, 16)
    assert loss < 0.5 * torch.tensor(4.0).log()
    assert torch.autograd.grad(loss, features)[0][:16].any(1).all()


def test_the_metaprep_row_is_the_products_prep(bundle_dir, tmp_path):
    images = sorted((bundle_dir.parent / "images").rglob("*.png"))[:48]
    config = PrepConfig(backbone=str(bundle_dir.parent / "backbone"), image_size=tiny.SIZE, precision="fp32")
    config = config.model_copy(update={"clusters": 8, "tasks": 2, "batch_size": 8, "meta_epochs": 1})
    with (tmp_path / "cache").open("w+b") as cache:
        preparer = Preparer(images, config, torch.device("cpu"), cache)
        found = preparer.prepare("MetaPrep", 0.1, 0).encoder.weights
    expected = prepare(images, tmp_path / "bundle", config.model_copy(update={"encoder_rate": 0.1}), device="cpu")
    moved, off = (
        sum((value - other[name]).norm() for name, value in expected.encoder.weights.items())
        for other in (preparer.encoder.weights, found)
    )
    assert off < 0.01 * moved


def test_tuning_climbs_either_way():
    assert [best_rate(lambda rate, top=top: -abs(rate - top), 1e-3) for top in (3e-5, 0.1)] == [3e-5, 0.1]


def test_the_command_prints_every_row_and_a_second_run_repeats_no_work(bundle_dir, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(study, "best_rate", lambda score, start: max([start], key=score))
    monkeypatch.setattr(heads.Slca, "EPOCHS", 1)
    (config := tmp_path / "config.toml").write_text(
        f'[prep]\nbackbone = "{bundle_dir.parent / "backbone"}"\nimage_size = 32\nclusters = 8\nmeta_epochs = 1\n'
        'refine_blocks = 99\nprecision = "fp32"\n'  # every block, as at full size
        '[learning]\nadapter = "dualprompt"\nadapt_blocks = 99\nstep_size = 8\nprecision = "fp32"\n'
    )
    folders = tiny.write_classes(tmp_path / "data", range(8), 8), bundle_dir.parent / "images", tmp_path / "work"
    outputs, sizes = [], {"classes": 4, "learned": 6, "scored": 2, "prep_images": 40}
    for _ in range(2):
        command.main(*folders, config, **sizes, seeds="1", device="cpu", tune_encoders=True)
        outputs.append(capsys.readouterr().out)
    assert [line for line in outputs[0].splitlines() if '"result"' not in line] == outputs[1].splitlines()
    assert all(f"| {name} | {learner} |" in outputs[1] for rows in command.TABLES.values() for name, learner in rows)
    assert "| none | memory |  |  | 100.0 | 100.0 |" in outputs[1]
