"""The paper's base learner: an adapter and a linear head, with one step of Adam for each batch."""

import torch
from torch import Tensor

from bench.studies.heads import HEADS
from streamalign import Encoded, LearningConfig
from streamalign.adaptation.adapters import ADAPTERS, rate_of
from streamalign.bundle import Prior
from streamalign.encoder.run import Backbone
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import Answer
from streamalign.storage import to_device

_SCORED_BATCH = 256


class BaseLearner:
    """Unless it `adapts`, the head learns on the frozen view, which costs next to nothing."""

    def __init__(
        self, backbone: Backbone, prior: Prior, config: LearningConfig, head: str, classes: int, adapts: bool = True
    ) -> None:
        self.backbone, self.ids = backbone, dict[str, int]()
        self.head = HEADS[head](classes, to_device(prior, backbone.device), config)
        self.adapter = ADAPTERS[config.adapter](backbone.tail, backbone.width, config, backbone.typed_tail)
        initial = self.adapter.initial(torch.Generator().manual_seed(config.seed)) if adapts else {}
        self.weights = {name: value.to(backbone.device).requires_grad_() for name, value in initial.items()}
        own = {"params": list(self.weights.values()), "lr": rate_of(config)}
        self.optimizer = torch.optim.Adam([*self.head.groups(), own])

    def learn(self, encoded: Encoded, labels: list[str]) -> None:
        device = self.backbone.device
        targets = torch.tensor([self.ids.setdefault(label, len(self.ids)) for label in labels], device=device)
        self.head.seen, frozen = len(self.ids), encoded.features.to(device)
        if self.weights:
            features = self.backbone.trace(self.adapter.bind(self.weights), encoded.hidden, frozen)
            loss = self.head.loss(features, frozen, targets) + self.adapter.penalty(self.weights, frozen)
        else:
            loss = self.head.loss(frozen, frozen, targets)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def answer(self, test: Dataset) -> list[Answer]:
        confidences, columns = self.probabilities(test).max(1)
        labels = list(self.ids)
        return [(labels[at], share, False) for at, share in zip(columns.tolist(), confidences.tolist(), strict=True)]

    @torch.no_grad()
    def probabilities(self, test: Dataset) -> Tensor:
        view, features, frozen = self.adapter.freeze(self.weights) if self.weights else None, [], []
        for encoded, _ in test.batches(_SCORED_BATCH):
            frozen.append(encoded.features.to(self.backbone.device))
            features.append(self.backbone.infer(view, encoded.hidden, frozen[-1]) if view else frozen[-1])
        return self.head.answer(torch.cat(features), torch.cat(frozen)).softmax(1)
