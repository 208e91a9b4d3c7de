"""The MetaPrep loop."""

import dataclasses
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from streamalign.bundle import Bundle, Prior, check_free, new_bundle
from streamalign.encoder.load import Encoder, load_pretrained
from streamalign_prep import clusters, report, views
from streamalign_prep.config import PrepConfig, fitted
from streamalign_prep.feed import Feed, ImageBatches
from streamalign_prep.process_group import ProcessGroup, join
from streamalign_prep.progress import Progress, ProgressFile, job_name
from streamalign_prep.refiner import Refiner, reptile

logger = logging.getLogger(__name__)
OnProgress = Callable[[str, int, int], None]

_HELD_OUT_MIN, _HELD_OUT_MAX = 10, 200


def prepare(
    images: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    config: PrepConfig | None = None,
    *,
    device: str = "auto",
    on_progress: OnProgress | None = None,
) -> Bundle:
    """Run MetaPrep on image files and write the bundle to `out`. A second call resumes an interrupted one.

    `on_progress(stage, done, total)` counts work over the whole run.
    """
    config, folder = config or PrepConfig(), Path(out).resolve()
    fitted(config, len(images))
    with join(device) as group:
        group.decide(lambda: check_free(folder))
        folder.parent.mkdir(parents=True, exist_ok=True)
        encoder = load_pretrained(config.backbone, config.image_size)
        refiner = Refiner(encoder, config, group)
        paths, held_out = _hold_out([Path(image) for image in images], config)
        probes = _probes(held_out, refiner, config.white_level)
        before = None if probes is None else refiner.embed(probes)
        with tempfile.TemporaryFile(dir=folder.parent) as cache:
            limit = config.cache_bytes if config.meta_epochs else 0
            feed = Feed(paths, refiner.backbone, refiner.whole, cache, limit, config.white_level)
            run = _Run(config, group, refiner, feed, ProgressFile(folder), on_progress or (lambda *_: None))
            features, labels = run.refine()
            prior = run.widened(clusters.prior(features, labels))
        record = run.config.model_dump(exclude={"backbone", "image_size", "cache_bytes"})
        record["images"] = len(labels)
        if probes is not None and before is not None:
            record["report"] = figures = report.compare(before, refiner.embed(probes))
            run.tell(report.describe(figures))
        refined = Encoder(encoder.spec, encoder.weights | refiner.theta())
        bundle = new_bundle(refined, prior, record)
        if group.rank == 0:
            bundle.save(folder)
            run.file.path.unlink(missing_ok=True)
        return bundle


def _hold_out(paths: list[Path], config: PrepConfig) -> tuple[list[Path], list[Path]]:
    count = min(_HELD_OUT_MAX, len(paths) // 10)
    if count < _HELD_OUT_MIN or not config.meta_epochs:
        return paths, []
    held = set(torch.randperm(len(paths), generator=torch.Generator().manual_seed(config.seed))[:count].tolist())
    return [path for index, path in enumerate(paths) if index not in held], [paths[index] for index in sorted(held)]


def _probes(paths: list[Path], refiner: Refiner, white_level: float | None) -> Tensor | None:
    pixels, unreadable, _ = ImageBatches(paths, [list(range(len(paths)))], refiner.backbone.image_size, white_level)[0]
    pixels = pixels[[index for index in range(len(paths)) if index not in unreadable]]
    return refiner.inputs(report.with_crops(pixels)) if len(pixels) >= _HELD_OUT_MIN else None


class _Run:
    def __init__(
        self,
        config: PrepConfig,
        group: ProcessGroup,
        refiner: Refiner,
        feed: Feed,
        file: ProgressFile,
        on_progress: OnProgress,
    ) -> None:
        self.config, self.group, self.refiner, self.feed, self.file = config, group, refiner, feed, file
        self.on_progress = on_progress
        self.at = self._resume(group.decide(lambda: job_name(feed.paths, config)))
        refiner.set_theta(self.at.theta)

    def refine(self) -> tuple[Tensor, Tensor]:
        """Every meta-epoch. Returns the readable images' features under θ*, and their clusters."""
        while True:
            features, readable = self._embed()
            labels = self._cluster(features, readable)
            if self.at.epoch == self.config.meta_epochs:
                return features[readable] if self.at.unreadable else features, labels
            self._train(readable, labels, features.shape[1])
            rate = self.config.meta_rate if self.config.strategy == "meta" else 1.0
            theta = reptile(self.at.theta, self.refiner.theta(), rate)
            self.refiner.set_theta(theta)
            self.at = Progress(self.at.job, theta, self.at.epoch + 1, self.at.unreadable)

    def widened(self, prior: Prior) -> Prior:
        """Add to W_pre how views move the features under θ*. It follows `refine`."""
        if not (count := self.config.views):
            return prior
        (features, readable), generator, share = self._embed(), self._generator(), self.group.share
        sources = readable[torch.randperm(len(readable), generator=generator)[torch.arange(count) % len(readable)]]
        draws, moves = torch.rand(count, views.DRAWS, generator=generator), torch.zeros(count, features.shape[1])
        batches = torch.arange(count).split(self.config.batch_size * self.group.size)
        images = self.feed.pixels([sources[share(batch)].tolist() for batch in batches])
        for batch, pixels in zip(batches, images, strict=True):
            if len(rows := share(batch)):
                inputs = self.refiner.inputs(views.varied(pixels, draws[rows]))
                moves[rows] = self.refiner.embed(inputs).cpu() - features[sources[rows]]
            self._advance("Views", len(features) + 3 * (int(batch[-1]) + 1), lambda: self.at)
        moves = self.group.total(moves.to(self.group.device)).cpu()
        return dataclasses.replace(prior, within=prior.within + views.covariance(moves))

    def tell(self, message: str, level: int = logging.INFO) -> None:
        if self.group.rank == 0:
            logger.log(level, message)

    def _resume(self, job: str) -> Progress:
        saved = self.group.decide(self.file.load)
        if saved and saved.job == job:
            self.tell(f"Resuming from {self.file.path}")
            return saved
        if saved:
            self.tell(f"Starting afresh: {self.file.path} is from other images or settings", logging.WARNING)
        return Progress(job, self.refiner.theta())

    def _embed(self) -> tuple[Tensor, Tensor]:
        at, count = self.at, len(self.feed.paths)
        if at.features is None:
            at.features = torch.zeros(count, self.refiner.backbone.width)
        starts = range(at.embedded, count, self.config.batch_size * self.group.size)
        batches = [torch.arange(start, min(start + starts.step, count)) for start in starts]
        for batch, inputs in zip(batches, self.feed.batches([self.group.share(each) for each in batches]), strict=True):
            block = torch.zeros(len(batch), at.features.shape[1], device=self.group.device)
            if len(inputs):
                self.group.share(block).copy_(self.refiner.embed(inputs))
            at.features[batch] = self.group.total(block).cpu()
            at.embedded += len(batch)
            self._note_unreadable()
            self._advance("Embedding", at.embedded, lambda: at)
        return at.features, torch.tensor([index for index in range(count) if str(index) not in at.unreadable])

    def _note_unreadable(self) -> None:
        for found in self.group.collect(self.feed.unreadable):
            for index, reason in found.items():
                if str(index) not in self.at.unreadable:
                    self.at.unreadable[str(index)] = reason
                    self.tell(f"Skipping {self.feed.paths[index]}: it {reason}", logging.WARNING)
        self.feed.unreadable = {}

    def _cluster(self, features: Tensor, readable: Tensor) -> Tensor:
        smaller = fitted(self.config, len(readable))
        if smaller != self.config:
            self.config = smaller
            message = f"With {len(readable)} images, prep uses {smaller.clusters} clusters in {smaller.tasks} tasks"
            self.tell(message, logging.WARNING)
        if self.at.labels is None:
            kept = features[readable] if self.at.unreadable else features
            self.at.labels = self.group.decide(lambda: clusters.cluster(kept, smaller.clusters, self._generator()))
        return self.at.labels

    def _train(self, readable: Tensor, labels: Tensor, width: int) -> None:
        def current() -> Progress:
            weights, momentum = self.refiner.progress()
            return dataclasses.replace(self.at, weights=weights, momentum=momentum)

        steps = clusters.plan(labels, self.config, self._generator())
        self.refiner.begin(int(labels.max()) + 1, width, self.at.weights, self.at.momentum)
        left, count = steps[self.at.steps :], len(self.feed.paths)
        inputs = self.feed.batches([readable[self.group.share(batch)] for step in left for batch in step])
        for step in left:
            self.refiner.step(((next(inputs), labels[self.group.share(batch)]) for batch in step), sum(map(len, step)))
            self.at.steps += 1
            self._advance("Training", count + 3 * count * self.at.steps // len(steps), current)

    def _advance(self, stage: str, work: int, current: Callable[[], Progress]) -> None:
        """Training an image counts as three embeddings, as do a view and the first pass, which run the trunk too."""
        count, epochs, epoch = len(self.feed.paths), self.config.meta_epochs, self.at.epoch
        done = 4 * count * epoch + work + 2 * (min(work, count) if epoch == 0 else count)
        if self.group.rank == 0:
            self.file.save_if_due(current)
            name = "the prior" if epoch == epochs else f"meta-epoch {epoch + 1} of {epochs}"
            self.on_progress(f"{stage} for {name}", done, count * (4 * epochs + 3) + 3 * self.config.views)

    def _generator(self) -> torch.Generator:
        return clusters.generator_for(self.config.seed, self.at.epoch)
