"""StreamAlign's gradient steps. Samples wait until there are enough of them, from more than one class."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from streamalign import storage
from streamalign.adaptation.adapters import ADAPTERS, Weights
from streamalign.adaptation.alignment import Geometry, Transport, contrastive_loss, distances_from_prior
from streamalign.adaptation.carry import Head
from streamalign.adaptation.heads import HEADS
from streamalign.adaptation.records import Adaptation, Sample
from streamalign.bundle import Prior
from streamalign.config import LearningConfig
from streamalign.encoder.run import Backbone
from streamalign.errors import UpdateError
from streamalign.memory.statistics import Statistics
from streamalign.tensors import grown, rank_in_class

Samples = tuple[Sample, ...]

HEAD = "head"
_WAITING_STEPS = 4  # of one class alone, only this many steps' worth of the latest samples wait


class Trainer:
    def __init__(self, backbone: Backbone, prior: Prior, config: LearningConfig) -> None:
        self.backbone, self.config = backbone, config
        self.cpu_prior, self.prior = prior, storage.to_device(prior, backbone.device)
        self.adapter = ADAPTERS[config.adapter](backbone.tail, backbone.width, config, backbone.typed_tail)
        self._head = HEADS[config.head](backbone.width, config)
        self._measured: tuple[Geometry, tuple[float, float]] | None = None

    def fresh(self) -> Adaptation:
        weights = self.adapter.initial(torch.Generator().manual_seed(self.config.seed))
        weights = storage.to_device(weights | {HEAD: self._head.empty()}, self.backbone.device)
        zeros = {name: torch.zeros_like(value) for name, value in weights.items()}
        return Adaptation(weights, zeros, zeros, Geometry.start(self.prior))

    def train(
        self, adaptation: Adaptation | None, waited: Samples, kept: Samples, samples: Sequence[Sample]
    ) -> tuple[Adaptation, Samples, Samples]:
        """Take as many steps as the samples allow, however the stream was cut. Also returns those waiting and kept."""
        adaptation, waiting, size = adaptation or self.fresh(), list(waited), self.config.step_size
        for sample in samples:
            waiting.append(sample)
            while len(waiting) >= size and len({each.class_id for each in waiting}) > 1:
                chosen, waiting = _in_turns(waiting, size)
                adaptation = self.step(adaptation, chosen)
                if self.config.rehearsals:
                    kept = tuple(_in_turns([*chosen, *kept], self.config.rehearsed)[0])  # each class's latest
                    adaptation = self._rehearse(adaptation, kept)
            del waiting[: -_WAITING_STEPS * size]
        return adaptation, tuple(waiting), kept

    def step(self, old: Adaptation, samples: Sequence[Sample]) -> Adaptation:
        config, device = self.config, self.backbone.device
        present, targets = torch.tensor([sample.class_id for sample in samples]).unique(return_inverse=True)
        trained = grown(torch.tensor(old.trained, dtype=torch.int64), int(present[-1]) + 1)
        is_new = (trained[present] == 0).to(device, non_blocking=True)
        trained[present] += targets.bincount()
        present, targets = present.to(device, non_blocking=True), targets.to(device, non_blocking=True)
        frozen = torch.stack([sample.features for sample in samples]).to(device, non_blocking=True)
        weights = _copied(old.weights, len(trained))
        own = {name: value.requires_grad_() for name, value in weights.items() if name != HEAD}

        with torch.enable_grad():
            features, backward = self.backbone.trace_apart(self.adapter.bind(own), self.hidden(samples), frozen)
            geometry = old.geometry.toward(features, self._share(old.steps))
            used = geometry if config.geometry == "running" else geometry.toward(features, 1.0)
            transport = Transport.between(used, self.prior)
            blended = transport.blend(features, config.alpha)
            members = (targets == torch.arange(len(present), device=device)[:, None]).float()
            weights[HEAD][present] = self._head.started(weights[HEAD][present], is_new, members @ blended.detach())
            # Only the classes of this step compete, so absent ones are not pushed away.
            logits = self._head.logits(blended, weights[HEAD].requires_grad_()[present])
            classification = functional.cross_entropy(logits, targets)
            contrastive = contrastive_loss(features, transport(features), targets, config.temperature)
            loss = classification + config.contrastive_weight * contrastive + self.adapter.penalty(own, frozen)
            slope, *direct = torch.autograd.grad(loss, [features, *weights.values()], materialize_grads=True)

        gradients = dict(zip(weights, direct, strict=True))
        for name, gradient in zip(own, backward(slope, list(own.values())), strict=True):
            gradients[name] = gradients[name] + gradient
        new = self._adam(old, weights, gradients)
        shift = 1 - functional.cosine_similarity(features, frozen).mean()
        soundness = torch.stack([value.sum() for value in (*new.weights.values(), *new.second_moments.values())]).sum()
        return _finished(
            replace(new, geometry=geometry, trained=tuple(trained.tolist())),
            classification,
            contrastive,
            shift,
            soundness,
        )

    def head(self, adaptation: Adaptation | None, statistics: Statistics, class_ids: Tensor) -> Head:
        """g(f_trans) as it stands. A class that has had no step starts from its mean frozen feature."""
        adaptation, means = adaptation or self.fresh(), statistics.means.float()
        transport = storage.to_device(Transport.between(adaptation.geometry, self.prior), means.device)
        alpha, trained_rows = self.config.alpha, grown(adaptation.weights[HEAD].cpu(), len(means))
        matrix = torch.lerp(torch.eye(self.backbone.width), transport.matrix, alpha)
        offset = transport.blend(torch.zeros(self.backbone.width), alpha)
        is_new = grown(torch.tensor(adaptation.trained), len(means)) == 0
        rows = self._head.started(trained_rows, is_new, transport.blend(means, alpha))
        return Head(matrix, offset, *self._head.served(rows[class_ids]))

    def merged(self, adaptation: Adaptation, source: int, target: int) -> Adaptation:
        trained = grown(torch.tensor(adaptation.trained, dtype=torch.int64), max(source, target) + 1)
        rows, pair = grown(adaptation.weights[HEAD], len(trained)), [source, target]
        rows[target] = self._head.merged(rows[pair], trained[pair].to(rows))
        trained[target], trained[source] = trained[pair].sum(), 0
        return replace(adaptation, weights=adaptation.weights | {HEAD: rows}, trained=tuple(trained.tolist()))

    def distances(self, geometry: Geometry) -> tuple[float, float]:
        """From the prior, before and after the alignment. They change only with a step."""
        if not (self._measured and self._measured[0] is geometry):
            self._measured = geometry, distances_from_prior(geometry, self.prior, self.config.alpha)
        return self._measured[1]

    def adapter_weights(self, adaptation: Adaptation | None) -> Weights:
        return {name: value for name, value in (adaptation or self.fresh()).weights.items() if name != HEAD}

    def hidden(self, samples: Sequence[Sample]) -> Tensor:
        return torch.stack([sample.hidden.to(self.backbone.device, non_blocking=True) for sample in samples])

    def _rehearse(self, adaptation: Adaptation, kept: Samples) -> Adaptation:
        for _ in range(self.config.rehearsals):
            # Seeded by the state, so that a replay draws the same.
            generator = torch.Generator().manual_seed(self.config.seed + adaptation.steps)
            shuffled = [kept[index] for index in torch.randperm(len(kept), generator=generator).tolist()]
            adaptation = self.step(adaptation, _in_turns(shuffled, self.config.step_size)[0])
        return adaptation

    def _share(self, steps: int) -> float:
        """A step's share of the running geometry. The prior counts as four steps, and fades like them."""
        return min(1.0, max(self.config.step_size / self.config.geometry_samples, 1 / (steps + 5)))

    def _adam(self, old: Adaptation, weights: Weights, gradients: Weights) -> Adaptation:
        weights = {name: value.detach() for name, value in weights.items()}
        first, second = (_copied(moments, len(weights[HEAD])) for moments in (old.first_moments, old.second_moments))
        adapter_rate = self.config.adapter_rate or self.adapter.default_rate
        for names, rate in (
            ([HEAD], self.config.head_rate),
            ([name for name in weights if name != HEAD], adapter_rate),
        ):
            parameters = [weights[name] for name in names]
            adam(
                parameters,
                [gradients[name].contiguous() for name in names],
                [first[name] for name in names],
                [second[name] for name in names],
                [],
                list(torch.full((len(names),), float(old.steps), device=self.backbone.device)),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        return replace(old, weights=weights, first_moments=first, second_moments=second, steps=old.steps + 1)


def _in_turns(samples: Sequence[Sample], count: int) -> tuple[list[Sample], list[Sample]]:
    """So many samples, for which the classes take turns so that a rare one is among them, and the rest in order."""
    turns = rank_in_class(torch.tensor([each.class_id for each in samples])).argsort(stable=True).tolist()
    return [samples[index] for index in turns[:count]], [samples[index] for index in sorted(turns[count:])]


def _copied(weights: Weights, classes: int) -> Weights:
    return {
        name: grown(value, classes) if name == HEAD else value.clone(memory_format=torch.contiguous_format)
        for name, value in weights.items()
    }


def _finished(adaptation: Adaptation, *figures: Tensor) -> Adaptation:
    """Reads the step's figures, which is the one time that the host waits for the device."""
    values = torch.stack(figures).detach().cpu()
    if not values.isfinite().all():
        raise UpdateError("the gradient step gave non-finite values")
    classification, contrastive, shift, _ = values.tolist()
    return replace(adaptation, classification_loss=classification, contrastive_loss=contrastive, feature_shift=shift)
