"""OML (Javed and White, 2019): learn features on which a head that takes its samples one by one forgets little."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign_prep.feed import Feed
from streamalign_prep.refiner import Refiner

_HEAD_RATE = 1e-3


def episodes(labels: Tensor, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Image indexes of a trajectory, cluster after cluster, and of its test. Every image is used once.

    Half of the test is from the trajectory's clusters, and half from any, which shows what the head forgot.
    """
    anywhere, rest = torch.randperm(len(labels), generator=generator).tensor_split([len(labels) // 4])
    places = torch.randperm(int(labels.max()) + 1, generator=generator)[labels[rest]]
    count = max(1, len(labels) // size)
    runs = rest[places.argsort(stable=True)].tensor_split(count)
    for run, others in zip(runs, anywhere.tensor_split(count), strict=True):
        tested = torch.arange(len(run)) % 3 == 2
        yield run[~tested], torch.cat([run[tested], others])


def meta_loss(head: Tensor, features: Tensor, labels: Tensor, steps: int) -> Tensor:
    """The loss on the later samples after the head took an SGD step on each of the first, differentiable in all."""
    rate = 1 / features.detach().square().sum(1).mean()  # so a step moves its own logit by about 1 at most
    head = head.index_fill(0, labels[:steps], 0)  # or the head would know these classes before their steps
    for feature, target in zip(features[:steps], functional.one_hot(labels[:steps], len(head)), strict=True):
        head = head - torch.outer(rate * ((head @ feature).softmax(0) - target), feature)  # W ← W − r (p − y)ᵀ f
    return functional.cross_entropy(features[steps:] @ head.T, labels[steps:])


def train(refiner: Refiner, feed: Feed, labels: Tensor, rate: float, size: int, generator: torch.Generator) -> None:
    """One pass over the images, with a step of Adam for each episode of `size`."""
    backbone = refiner.backbone
    layers = nn.Sequential(backbone.trunk, backbone.tail) if refiner.whole else backbone.tail
    head = torch.zeros(int(labels.max()) + 1, backbone.width, device=backbone.device, requires_grad=True)
    optimizer = torch.optim.Adam([{"params": layers.parameters(), "lr": rate}, {"params": [head], "lr": _HEAD_RATE}])
    planned = list(episodes(labels, size, generator))
    batches = [torch.cat(episode) for episode in planned]
    for (trajectory, _), batch, inputs in zip(planned, batches, feed.batches(batches), strict=True):
        optimizer.zero_grad()
        meta_loss(head, backbone.trace(layers, inputs), labels[batch].to(head.device), len(trajectory)).backward()
        optimizer.step()
