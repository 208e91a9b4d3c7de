"""StreamAlign's gradient steps. Samples wait until there are enough of them, from more than one class."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign import storage
from streamalign.adaptation.adapters import ADAPTERS, Weights
from streamalign.adaptation.alignment import Geometry, Reference, Transport
from streamalign.adaptation.carry import Head
from streamalign.adaptation.heads import HEADS
from streamalign.adaptation.records import Adaptation, Sample
from streamalign.adaptation.step import HEAD, Step, packed, unpacked
from streamalign.bundle import Prior
from streamalign.config import LearningConfig
from streamalign.encoder import hardware
from streamalign.encoder.graphs import Graphed
from streamalign.encoder.pacing import low_memory
from streamalign.encoder.run import Backbone
from streamalign.errors import UpdateError
from streamalign.memory.statistics import Statistics
from streamalign.tensors import grown

Samples = tuple[Sample, ...]

_WAITING_STEPS = 4  # of one class alone, only this many steps' worth of the latest samples wait


class Trainer:
    def __init__(self, backbone: Backbone, prior: Prior, config: LearningConfig) -> None:
        self.backbone, self.config = backbone, config
        self.cpu_prior, self.prior = prior, storage.to_device(prior, backbone.device)
        self.adapter = ADAPTERS[config.adapter](backbone.tail, backbone.width, config, backbone.typed_tail)
        self._head, self._reference = HEADS[config.head](backbone.width, config), Reference.of(self.prior, config)
        self._eager = Step(backbone, self.adapter, self._head, self._reference)
        self._graphed = Graphed("The gradient step", self._eager, backbone.device)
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
        batches: list[list[Sample]] = []
        for sample in samples:
            waiting.append(sample)
            while len(waiting) >= size and len({each.class_id for each in waiting}) > 1:
                chosen, waiting = _in_turns(waiting, size)
                batches.append(chosen)
                if self.config.rehearsals:
                    kept = tuple(_in_turns([*chosen, *kept], self.config.rehearsed)[0])  # each class's latest
                for _ in range(self.config.rehearsals):
                    batches.append(self._rehearsal(kept, adaptation.steps + len(batches)))
            del waiting[: -_WAITING_STEPS * size]
        return self.steps(adaptation, batches) if batches else adaptation, tuple(waiting), kept

    def steps(self, old: Adaptation, batches: Sequence[Sequence[Sample]]) -> Adaptation:
        """A step for each batch. The host waits for the device once, after the last."""
        trained, device, tensors = list(old.trained), self.backbone.device, packed(old)
        step = self._eager if low_memory.get() else self._graphed
        for number, samples in enumerate(batches, old.steps):
            trained += [0] * (max(each.class_id for each in samples) + 1 - len(trained))
            counts = torch.tensor([(each.class_id, trained[each.class_id], number) for each in samples])
            for each in samples:
                trained[each.class_id] += 1
            if (rows := len(tensors[f"weights/{HEAD}"])) < len(trained):
                # With spare rows, most new classes fit the graph that there is.
                rows = max(64, 1 << len(trained).bit_length()) if hardware.has_graphs(device) else len(trained)
            # A merge may have grown the weights alone, and the fused Adam would write past the end of their moments.
            short = [name for name, value in tensors.items() if name.endswith(f"/{HEAD}") and len(value) < rows]
            tensors |= {name: grown(tensors[name], rows) for name in short}
            frozen = hardware.upload(torch.stack([each.features for each in samples]), device)
            tensors = step(
                hidden=self.hidden(samples), frozen=frozen, counts=hardware.upload(counts, device), **tensors
            )
            figures = tensors.pop("figures")
        return _finished(replace(unpacked(tensors), trained=tuple(trained), steps=old.steps + len(batches)), figures)

    def head(self, adaptation: Adaptation | None, statistics: Statistics, class_ids: Tensor) -> Head:
        """g(f_trans) as it stands. A class that has had no step starts from its mean frozen feature."""
        adaptation, means = adaptation or self.fresh(), statistics.means.float()
        blend = Transport.between(adaptation.geometry, self._reference).blend(self.config.alpha)
        matrix, offset, rows = (each.cpu() for each in (*blend, adaptation.weights[HEAD]))
        is_new = grown(torch.tensor(adaptation.trained), len(means))[class_ids] == 0
        rows = self._head.started(grown(rows, len(means))[class_ids], is_new, means[class_ids] @ matrix + offset)
        return Head(matrix, offset, *self._head.served(rows))

    def merged(self, adaptation: Adaptation, source: int, target: int) -> Adaptation:
        trained = grown(torch.tensor(adaptation.trained, dtype=torch.int64), max(source, target) + 1)
        rows, pair = grown(adaptation.weights[HEAD], len(trained)), [source, target]
        rows[target] = self._head.merged(rows[pair], trained[pair].to(rows))
        trained[target], trained[source] = trained[pair].sum(), 0
        return replace(adaptation, weights=adaptation.weights | {HEAD: rows}, trained=tuple(trained.tolist()))

    def distances(self, geometry: Geometry) -> tuple[float, float]:
        """From the prior, before and after the alignment. They change only with a step."""
        if not (last := self._measured) or last[0] is not geometry:
            last = self._measured = geometry, Transport.between(geometry, self._reference).distances(self.config.alpha)
        return last[1]

    def adapter_weights(self, adaptation: Adaptation | None) -> Weights:
        return {name: value for name, value in (adaptation or self.fresh()).weights.items() if name != HEAD}

    def hidden(self, samples: Sequence[Sample]) -> Tensor:
        return torch.stack([sample.hidden.to(self.backbone.device, non_blocking=True) for sample in samples])

    def _rehearsal(self, kept: Samples, steps: int) -> list[Sample]:
        generator = torch.Generator().manual_seed(self.config.seed + steps)  # by the state, so a replay draws the same
        shuffled = [kept[index] for index in torch.randperm(len(kept), generator=generator).tolist()]
        return _in_turns(shuffled, self.config.step_size)[0]


def _in_turns(samples: Sequence[Sample], count: int) -> tuple[list[Sample], list[Sample]]:
    """So many samples, for which the classes take turns so that a rare one is among them, and the rest in order."""
    earlier, ranks = Counter[int](), []
    for each in samples:
        ranks.append(earlier[each.class_id])
        earlier[each.class_id] += 1
    turns = sorted(range(len(samples)), key=ranks.__getitem__)
    return [samples[index] for index in turns[:count]], [samples[index] for index in sorted(turns[count:])]


def _finished(adaptation: Adaptation, figures: Tensor) -> Adaptation:
    """The last step's figures speak for all, since a non-finite weight stays so."""
    classification, contrastive, shift, _ = values = figures.cpu().tolist()
    if not all(map(math.isfinite, values)):
        raise UpdateError("the gradient step gave non-finite values")
    return replace(adaptation, classification_loss=classification, contrastive_loss=contrastive, feature_shift=shift)
