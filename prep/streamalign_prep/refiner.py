"""The trainable part of the encoder, its auxiliary head, and their updates."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign.encoder.load import Encoder
from streamalign.encoder.run import Backbone
from streamalign.errors import UpdateError
from streamalign_prep.config import PrepConfig
from streamalign_prep.process_group import ProcessGroup

_HEAD = "auxiliary_head"


def reptile(theta: dict[str, Tensor], refined: dict[str, Tensor], rate: float) -> dict[str, Tensor]:
    """θ ← θ + η (θ̂ − θ)"""
    return {name: value + rate * (refined[name] - value) for name, value in theta.items()}


class Refiner:
    def __init__(self, encoder: Encoder, config: PrepConfig, group: ProcessGroup) -> None:
        self._config, self._group = config, group
        copied = Encoder(encoder.spec, {name: value.clone() for name, value in encoder.weights.items()})
        self.backbone = Backbone(copied, config.refine_blocks, group.device, config.precision)
        self.whole = not self.backbone.trunk.blocks
        self._layers = nn.Sequential(self.backbone.trunk, self.backbone.tail) if self.whole else self.backbone.tail
        trained = {id(parameter) for parameter in self._layers.parameters()}
        self._weights = {
            name: parameter.requires_grad_()
            for name, parameter in self.backbone.model.named_parameters()
            if id(parameter) in trained
        }
        self._head = torch.empty(0)
        self._optimizer: torch.optim.SGD

    def inputs(self, pixels: Tensor) -> Tensor:
        """What the trainable layers take. Training does not change it."""
        return pixels if self.whole else self.backbone.hidden(pixels)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.backbone.infer(self._layers, inputs)

    def theta(self) -> dict[str, Tensor]:
        return {name: value.detach().cpu().clone() for name, value in self._weights.items()}

    def set_theta(self, theta: dict[str, Tensor]) -> None:
        with torch.no_grad():
            for name, weight in self._weights.items():
                weight.copy_(theta[name])

    def begin(self, clusters: int, width: int, saved: dict[str, Tensor], momentum: dict[str, Tensor]) -> None:
        """Start from a fresh head, or go on from what `progress` returned."""
        self._head = saved.get(_HEAD, torch.zeros(clusters, width)).to(self._group.device).requires_grad_()
        if saved:
            self.set_theta(saved)
        groups: list[dict[str, Any]] = [
            {"params": list(self._weights.values())},
            {"params": [self._head], "lr": self._config.head_rate},
        ]
        self._optimizer = torch.optim.SGD(groups, lr=self._config.encoder_rate, momentum=self._config.momentum)
        for name, value in momentum.items():
            self._optimizer.state[self._trained()[name]]["momentum_buffer"] = value.to(self._group.device)

    def progress(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The weights in training and their momentum."""
        buffers = {name: self._optimizer.state[value].get("momentum_buffer") for name, value in self._trained().items()}
        return self._trained(), {name: value for name, value in buffers.items() if value is not None}

    def step(self, batches: Iterable[tuple[Tensor, Tensor]], images: int) -> None:
        """One step on the mean loss over `images` images, of which `batches` are this process's share."""
        weights = list(self._trained().values())
        for weight in weights:
            weight.grad = torch.zeros_like(weight)
        chunk = self.backbone.chunk
        for inputs, labels in batches:
            for start in range(0, len(labels), chunk):
                logits = self.backbone.trace(self._layers, inputs[start : start + chunk]) @ self._head.T
                targets = labels[start : start + chunk].to(logits.device)
                (functional.cross_entropy(logits, targets, reduction="sum") / images).backward()
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        summed = self._group.total(torch.cat([gradient.flatten() for gradient in gradients]))
        if not summed.isfinite().all():
            raise UpdateError("training diverged; lower encoder_rate and head_rate in [prep]")
        for gradient, values in zip(gradients, summed.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(values.view_as(gradient))
        self._optimizer.step()

    def _trained(self) -> dict[str, Tensor]:
        return {**self._weights, _HEAD: self._head}
