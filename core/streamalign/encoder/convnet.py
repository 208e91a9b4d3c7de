"""A timm ConvNet as stem, blocks and pooling.

timm has no common name for these parts, but its ConvNets run their children in the order they are declared.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from streamalign.errors import ConfigError


class Pool(nn.Module):
    """What follows the last block."""

    def __init__(self, layers: list[nn.Module], model: Any, body: list[str]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.head = copy.copy(model)
        self.head._modules = {name: child for name, child in model.named_children() if name not in body}

    def forward(self, maps: Tensor) -> Tensor:
        features: Tensor = self.head.forward_head(self.layers(maps), pre_logits=True)
        return features


def cut(model: Any, probe: Tensor) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    expected = model.forward_features(probe)
    body: list[str] = []
    units: list[nn.Module] = []
    for name, child in model.named_children():
        if _same(probe, expected):
            break
        body.append(name)
        units += _unroll(child, probe)
        probe = child(probe)
    starts = [index for index, unit in enumerate(units) if _convolutions(unit) > 1]
    if not starts or not _same(probe, expected):
        raise ConfigError("its layers do not run one after another")
    ends = [*starts[1:], starts[-1] + 1]
    blocks: list[nn.Module] = [nn.Sequential(*units[start:end]) for start, end in zip(starts, ends, strict=True)]
    return nn.Sequential(*units[: starts[0]]), blocks, Pool(units[ends[-1] :], model, body)


def _unroll(module: nn.Module, probe: Tensor) -> Iterator[nn.Module]:
    """Open up containers and stages, which are nothing but their children in a row."""
    is_stage = type(module).__name__.endswith("Stage") or isinstance(module, nn.Sequential)
    if not is_stage or not _same(nn.Sequential(*module.children())(probe), module(probe)):
        yield module
        return
    for child in module.children():
        yield from _unroll(child, probe)
        probe = child(probe)


def _same(left: Tensor, right: Tensor) -> bool:
    return left.shape == right.shape and torch.allclose(left, right, rtol=1e-4, atol=0)


def _convolutions(module: nn.Module) -> int:
    return sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in module.modules())
