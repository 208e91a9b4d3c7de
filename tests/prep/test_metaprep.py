import json
import logging
import subprocess
import sys

import numpy as np
import pytest
import torch

from streamalign import Bundle, InputError, StorageError
from streamalign.encoder.load import load_pretrained
from streamalign.images import decode
from streamalign_prep import PrepConfig, clusters, prepare, progress
from tests.support import tiny
from tests.support.processes import free_port, write_config

TRAINING = {"precision": "fp32", "encoder_rate": 0.01, "head_rate": 0.05}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_classes(tmp_path_factory.mktemp("unlabeled"), range(6), 20)


@pytest.fixture
def images(folder):
    return sorted(folder.rglob("*.png"))


@pytest.fixture
def settings(bundle_dir):
    backbone = str(bundle_dir.parent / "backbone")
    return {
        "backbone": backbone,
        "image_size": tiny.SIZE,
        "clusters": 6,
        "tasks": 3,
        "meta_epochs": 2,
        "batch_size": 7,
        **TRAINING,
    }


def distance(left, right):
    return float(sum(((left[name] - right[name]) ** 2).sum() for name in left).sqrt())


def test_the_prior_equals_a_hand_computation():
    features = torch.tensor([[0.0, 0], [2, 0], [4, 1], [4, 3], [1, 7]])
    prior = clusters.prior(features, torch.tensor([0, 0, 1, 1, 2]))
    # The cluster means are (1, 0), (4, 2) and (1, 7), whatever the clusters' sizes.
    assert prior.mean.tolist() == [2, 3]
    assert prior.between.tolist() == [[3, -1.5], [-1.5, 13]]
    assert prior.within.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("joint_update", ["pass", "step"])
@pytest.mark.parametrize("blocks", [2, 99])
def test_a_meta_epoch_equals_plain_sgd_and_a_reptile_step(
    images, settings, tmp_path, monkeypatch, blocks, joint_update
):
    planned, plan = [], clusters.plan
    monkeypatch.setattr(
        clusters, "plan", lambda labels, *rest: planned.append((labels, plan(labels, *rest))) or planned[-1][1]
    )
    images = images[::2]
    config = PrepConfig(**settings | {"meta_epochs": 1, "refine_blocks": blocks, "joint_update": joint_update})
    bundle = prepare(images, tmp_path / "out", config, device="cpu")

    encoder = load_pretrained(config.backbone, tiny.SIZE)
    start, model = {name: value.clone() for name, value in encoder.weights.items()}, encoder.build()
    trained = [
        value.requires_grad_()
        for name, value in model.named_parameters()
        if blocks > 6 or name.startswith(("blocks.4", "blocks.5", "norm"))
    ]
    pixels = torch.tensor(np.stack([decode(image, tiny.SIZE) for image in images])) / 255
    inputs = ((pixels - torch.tensor(encoder.spec.mean)) / torch.tensor(encoder.spec.std)).permute(0, 3, 1, 2)
    head = torch.zeros(6, model.num_features, requires_grad=True)
    optimizer = torch.optim.SGD([{"params": trained}, {"params": [head], "lr": 0.05}], lr=0.01, momentum=0.9)
    ((labels, steps),) = planned
    for rows in map(torch.cat, steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs[rows]) @ head.T, labels[rows]).backward()
        optimizer.step()
    expected = {name: start[name] + 0.1 * (value - start[name]) for name, value in model.state_dict().items()}
    assert distance(bundle.encoder.weights, expected) < 0.01 * distance(start, expected)


def test_tasks_are_disjoint_and_the_joint_set_covers_every_cluster():
    labels = torch.cat([torch.arange(12).repeat(9), torch.tensor([12])])
    tasks, joint = clusters.pseudo_tasks(labels, PrepConfig(tasks=4), torch.Generator().manual_seed(0))
    assert sorted(torch.cat([*tasks, joint]).tolist()) == list(range(len(labels)))
    assert labels[joint].unique().tolist() == list(range(13))
    assert sum(len(labels[task].unique()) for task in tasks) == 12


@pytest.mark.parametrize(("strategy", "mixes"), [("joint", True), ("sequential", False)])
def test_only_the_joint_strategy_mixes_tasks(strategy, mixes):
    labels = torch.arange(4).repeat(20)
    steps = clusters.plan(
        labels, PrepConfig(strategy=strategy, tasks=4, batch_size=8), torch.Generator().manual_seed(0)
    )
    assert sorted(torch.cat([step[0] for step in steps]).tolist()) == list(range(80))
    assert any(len(labels[step[0]].unique()) > 1 for step in steps) == mixes


@pytest.mark.parametrize("calls", [5, 22, 45])
def test_an_interrupted_run_resumes_to_the_same_bundle(images, settings, tmp_path, monkeypatch, calls):
    monkeypatch.setattr(progress, "SAVE_SECONDS", 0)
    config, work = PrepConfig(**settings), []
    whole = prepare(images, tmp_path / "whole", config, on_progress=lambda *at: work.append(at))
    assert [done for _, done, _ in work] == sorted({done for _, done, _ in work})
    assert work[-1][1] == work[-1][2]

    def interrupt(*at):
        if at == work[calls - 1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare(images, tmp_path / "out", config, on_progress=interrupt)
    assert not (tmp_path / "out").exists()
    rest = []
    resumed = prepare(images, tmp_path / "out", config, on_progress=lambda *at: rest.append(at))
    assert rest == work[calls:]
    start = load_pretrained(config.backbone, tiny.SIZE).weights
    assert distance(resumed.encoder.weights, whole.encoder.weights) < 0.01 * distance(start, whole.encoder.weights)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "whole"]


def test_a_small_folder_with_a_broken_file(images, settings, tmp_path, caplog):
    (tmp_path / "broken.jpg").write_bytes(b"oops")
    config = PrepConfig(**settings | {"clusters": 200})
    with caplog.at_level(logging.INFO):
        bundle = prepare([tmp_path / "broken.jpg", *images[::10]], tmp_path / "out", config)
    assert (bundle.manifest.prep["images"], bundle.manifest.prep["clusters"]) == (12, 3)
    assert "broken.jpg" in caplog.text
    assert "With 12 images, prep uses 3 clusters" in caplog.text
    with pytest.raises(StorageError, match="exists"):
        prepare(images, tmp_path / "out", config)
    with pytest.raises(InputError, match="at least 8"):
        prepare(images[:3], tmp_path / "other", config)


def test_two_torchrun_processes_give_the_bundle_of_one(folder, images, settings, tmp_path):
    alone = prepare(images, tmp_path / "alone", PrepConfig(**settings), device="cpu")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    arguments = [
        "prep",
        folder,
        "--out",
        tmp_path / "group",
        "--device=cpu",
        "--config",
        write_config(tmp_path / "c.toml", prep=settings),
    ]
    result = subprocess.run([*launcher, "-m", "streamalign_cli", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("held-out images, before → after") == 1
    group, start = Bundle.load(tmp_path / "group"), load_pretrained(settings["backbone"], tiny.SIZE).weights
    assert distance(group.encoder.weights, alone.encoder.weights) < 0.01 * distance(start, alone.encoder.weights)
    assert (group.prior.between - alone.prior.between).norm() < 0.01 * alone.prior.between.norm()
    assert json.loads((tmp_path / "group/bundle.json").read_text())["prep"]["report"]["feature_cosine"] < 1


def test_twelve_bit_frames_need_a_white_level(bundle_dir, tmp_path, caplog):
    frames = {bits: [tmp_path / f"{bits}-{kind}.png" for kind in range(12)] for bits in (8, 12)}
    for kind in range(12):
        grey = tiny.pixels(kind, 0)[..., 0]
        frames[8][kind].write_bytes(tiny.encoded(grey))
        frames[12][kind].write_bytes(tiny.encoded((grey / 255 * 4095).round().astype("uint16")))

    def prior(bits, **settings):
        config = PrepConfig(backbone=str(bundle_dir.parent / "backbone"), image_size=32, meta_epochs=0, **settings)
        return prepare(frames[bits], tmp_path / f"bundle{bits}{len(settings)}", config, device="cpu").prior.mean

    assert torch.equal(prior(12, white_level=4095), prior(8))
    assert "white_level" not in caplog.text
    prior(12)
    assert caplog.text.count("`white_level`") == 1
