"""Pseudo-classes, the training plan over them, and the prior they give."""

import warnings

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.bundle import Prior
from streamalign.errors import InputError
from streamalign_prep.config import PrepConfig

_FIT_PER_CLUSTER = 100  # more hardly moves the centres, and would make time grow faster than the images
_BLOCK = 8192

Step = list[Tensor]  # the mini-batches whose gradients make up one optimizer step


def generator_for(seed: int, epoch: int) -> torch.Generator:
    """Each use starts afresh, so a resumed run draws what an unbroken one does."""
    return torch.Generator().manual_seed(seed * 100_003 + epoch)


def cluster(features: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """k-means on the directions of features [N, d]. Returns labels [N], from 0 with no gaps."""
    # Imported here, since every command that reads a config file imports this package.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = torch.randperm(len(features), generator=generator)[: _FIT_PER_CLUSTER * count]
    means = KMeans(count, n_init=1, max_iter=50, random_state=int(torch.randint(2**31, (), generator=generator)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # duplicates leave clusters empty
        means.fit(functional.normalize(features[sample]).numpy())
    nearest = [torch.from_numpy(means.predict(functional.normalize(part).numpy())) for part in features.split(_BLOCK)]
    found, labels = torch.cat(nearest).unique(return_inverse=True)
    if len(found) < 2:
        raise InputError("all the images look the same to the encoder; give prep varied images")
    return torch.as_tensor(labels)


def pseudo_tasks(labels: Tensor, config: PrepConfig, generator: torch.Generator) -> tuple[list[Tensor], Tensor]:
    """Shuffled image indexes of each task, and of a joint set that covers every cluster."""
    order = torch.randperm(len(labels), generator=generator)
    in_joint = torch.zeros(len(labels), dtype=torch.bool)
    for members in order[labels[order].argsort(stable=True)].split(labels.bincount().tolist()):
        in_joint[members[: max(1, round(config.joint_share * len(members)))]] = True
    task_of = (torch.randperm(int(labels.max()) + 1, generator=generator) % config.tasks)[labels]
    tasks = [order[(task_of[order] == task) & ~in_joint[order]] for task in range(config.tasks)]
    return tasks, order[in_joint[order]]


def plan(labels: Tensor, config: PrepConfig, generator: torch.Generator) -> list[Step]:
    """The steps of one meta-epoch. Every strategy sees every image once."""

    def one_pass(indexes: Tensor) -> list[Step]:
        return [[batch] for batch in indexes.split(config.batch_size) if len(batch)]

    if config.strategy == "joint":
        return one_pass(torch.randperm(len(labels), generator=generator))
    tasks, joint = pseudo_tasks(labels, config, generator)
    if config.strategy == "sequential":
        tasks = [torch.cat([task, joint[torch.isin(labels[joint], labels[task])]]) for task in tasks]
    steps = [step for task in tasks for step in one_pass(task)]
    if config.strategy == "meta":
        steps += one_pass(joint) if config.joint_update == "pass" else [list(joint.split(config.batch_size))]
    return steps


def prior(features: Tensor, labels: Tensor) -> Prior:
    """μ̄ and Σ_pre = 1/(M−1) Σ (μ_m − μ̄)ᵀ(μ_m − μ̄) over the cluster means, and W_pre pooled within them."""
    counts = labels.bincount()
    blocks = list(zip(features.split(_BLOCK), labels.split(_BLOCK), strict=True))
    means = torch.zeros(len(counts), features.shape[1], dtype=torch.float64)
    for part, members in blocks:
        means.index_add_(0, members, part.double() / counts[members, None])
    scatter = torch.zeros(features.shape[1], features.shape[1], dtype=torch.float64)
    for part, members in blocks:
        residuals = part.double() - means[members]
        scatter += residuals.T @ residuals
    return Prior(means.mean(0).float(), means.T.cov().float(), (scatter / (len(labels) - len(counts))).float())
