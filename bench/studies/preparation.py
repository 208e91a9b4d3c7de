"""Each way to prepare the encoder, from `prep`'s own parts. All see each image once in a meta-epoch."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from bench.studies import oml
from streamalign.bundle import Bundle, new_bundle
from streamalign.encoder.load import Encoder, load_pretrained
from streamalign_prep import PrepConfig, clusters
from streamalign_prep.feed import Feed
from streamalign_prep.process_group import ProcessGroup
from streamalign_prep.refiner import Refiner, reptile

_STRATEGIES = {"joint": "joint", "sequential": "sequential", "MetaPrep": "meta"}


class Preparer:
    """Its preparations share the frozen trunk's output, which is kept in `cache`."""

    def __init__(self, images: Sequence[Path], config: PrepConfig, device: torch.device, cache: IO[bytes]) -> None:
        self.config, self.encoder = config, load_pretrained(config.backbone, config.image_size)
        self.refiner = refiner = Refiner(self.encoder, config, ProcessGroup(device))
        self.feed = Feed(images, refiner.backbone, refiner.whole, cache, config.cache_bytes, config.white_level)
        self._start = refiner.theta()
        self._start_features = self._embed()

    def prepare(self, name: str, rate: float, seed: int) -> Bundle:
        """`name` is none, joint, sequential, OML or MetaPrep, and `rate` is the encoder's."""
        config, random = self.config, functools.partial(clusters.generator_for, seed)
        theta, features = self._start, self._start_features
        self.refiner.set_theta(theta)
        for epoch in range(epochs := 0 if name == "none" else config.meta_epochs):
            labels = clusters.cluster(features, config.clusters, random(epoch))
            if name == "OML":
                oml.train(self.refiner, self.feed, labels, rate, config.batch_size, random(epoch))
            else:
                self._train(labels, _STRATEGIES[name], rate, random(epoch))
            theta = reptile(theta, self.refiner.theta(), config.meta_rate if name == "MetaPrep" else 1.0)
            self.refiner.set_theta(theta)
            features = self._embed()
        prior = clusters.prior(features, clusters.cluster(features, config.clusters, random(epochs)))
        return new_bundle(Encoder(self.encoder.spec, self.encoder.weights | theta), prior, {})

    def _embed(self) -> Tensor:
        batches = torch.arange(len(self.feed.paths)).split(self.config.batch_size)
        return torch.cat([self.refiner.embed(inputs).cpu() for inputs in self.feed.batches(batches)])

    def _train(self, labels: Tensor, strategy: str, rate: float, generator: torch.Generator) -> None:
        steps = clusters.plan(labels, self.config.model_copy(update={"strategy": strategy}), generator)
        self.refiner.begin(int(labels.max()) + 1, self.refiner.backbone.width, {}, {})
        self.refiner._optimizer.param_groups[0]["lr"] = rate
        inputs = self.feed.batches([batch for step in steps for batch in step])
        for step in steps:
            self.refiner.step(((next(inputs), labels[batch]) for batch in step), sum(map(len, step)))
