"""Tunes and runs the rows. A row is a preparation and a learner: a linear head, a product's method or a variant."""

import json
import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bench.common import emit, features_of
from bench.studies.heads import HEADS
from bench.studies.learner import BaseLearner
from bench.studies.preparation import Preparer
from bench.studies.streams import Figures, Images, Streams
from bench.studies.tuning import best_rate
from bench.studies.variants import TRIED, VARIANTS, Variant
from streamalign import Bundle, LearningConfig, UpdateError
from streamalign.bundle import Prior
from streamalign.encoder.run import Backbone
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.replay import EngineContestant
from streamalign.model.engine import Engine
from streamalign_prep import clusters

BASE = "mask"  # the learner that the preparations are compared under
_PREP_SEED, _TUNING_SEED = 1, 101
_FIRST_HEAD_RATE = 3e-3
_OWN_CLUSTERS = 100
_FIRST_ENCODER_RATES = {"joint": 1e-4, "sequential": 1e-5, "OML": 3e-6, "MetaPrep": 3e-5}
Prepared = tuple[str, float, int]  # a preparation, its rate and its seed
_UNPREPARED = ("none", 0.0, _PREP_SEED)


class Study:
    """Figures are kept in `folder` and bundles in its parent, so a run that was stopped goes on where it was."""

    def __init__(
        self,
        folder: Path,
        preparer: Callable[[], Preparer],
        config: LearningConfig,
        reported: tuple[Images, Images],
        tuning: tuple[Images, Images],
        device: torch.device,
        tunes_encoders: bool,
    ) -> None:
        self.folder, self.preparer, self.config, self.device = folder, preparer, config, device
        self.reported, self.tuning, self.classes = reported, tuning, len({label for _, label in reported[0]})
        self._file, self._opened = folder / "figures.jsonl", dict[Prepared, _Opened]()
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        self._known, self._tunes_encoders = dict(map(json.loads, lines)), tunes_encoders

    def figures(self, preparation: str, learner: str, seed: int) -> Figures:
        """The seed is that of the stream's order and the adapter. All seeds share the prepared encoder."""
        prepared = (preparation, self.encoder_rate(preparation), _PREP_SEED)
        variant = VARIANTS.get(learner, Variant(learner))
        return self._run("reported", prepared, variant, self.head_rate(learner), seed)

    def tried(self, learner: str, settings: dict[str, Any], streams: int) -> Figures:
        """On the tuning classes: the mean of so many streams."""
        variant, rate = Variant(learner, settings), self.head_rate(learner)
        runs = [self._run("tuning", _UNPREPARED, variant, rate, _TUNING_SEED + each) for each in range(streams)]
        return statistics.fmean(each[0] for each in runs), statistics.fmean(each[1] for each in runs)

    def encoder_rate(self, preparation: str) -> float:
        """Tuned with no adapter, which costs far less."""

        def score(rate: float) -> float:
            prepared = (preparation, rate, _PREP_SEED)
            return self._best_head("frozen_tuning", prepared, BASE)[1]

        first = _FIRST_ENCODER_RATES.get(preparation, 0.0)
        return best_rate(score, first) if first and self._tunes_encoders else first

    def head_rate(self, learner: str) -> float | None:
        """Tuned with the adapter: a rate that suits fixed features can be too slow to follow moving ones."""
        return self._best_head("tuning", _UNPREPARED, learner)[0] if learner in HEADS else None

    def _best_head(self, images: str, prepared: Prepared, head: str) -> tuple[float, float]:
        """The rate with the best mean of A_AUC and A_Last, and that mean."""

        def score(rate: float) -> float:
            return statistics.fmean(self._run(images, prepared, Variant(head), rate, _TUNING_SEED))

        return (best := best_rate(score, _FIRST_HEAD_RATE)), score(best)

    def _run(self, images: str, prepared: Prepared, variant: Variant, rate: float | None, seed: int) -> Figures:
        """Without a rate it is the product as it comes, on the same encoder and adapter."""
        shared = self.config.model_dump(include=None if rate else {"adapter", "adapt_blocks", "precision"})
        own = {"head_rate": rate} if rate else {"method": variant.of}
        config = LearningConfig(**shared | own | {"seed": seed} | variant.settings)

        def run() -> Figures:
            try:
                opened = self._open(prepared)
            except UpdateError:  # the preparation diverged
                return -math.inf, -math.inf
            prior, adapts = opened.own_prior if variant.own_prior else opened.bundle.prior, images != "frozen_tuning"
            streams: Streams = getattr(opened, images)
            if rate:
                learner = BaseLearner(opened.backbone, prior, config, variant.of, self.classes, adapts)
                return streams.run(learner, seed, config.step_size)
            engine = Engine(replace(opened.bundle, prior=prior), config, opened.backbone)
            for view in variant.without:
                del engine.method.views[view]
            return streams.run(EngineContestant(engine), seed, self.config.step_size)

        settings = config.model_dump(include={*TRIED, *variant.settings})
        what = {"images": images, "prepared": prepared, "learner": variant.of, "own_prior": variant.own_prior}
        settings |= {"without": variant.without} if variant.without else {}
        figures: Figures = self._once(run, **what, head_rate=rate, seed=seed, **settings)
        return figures

    def _open(self, prepared: Prepared) -> "_Opened":
        """One encoder is open at a time."""
        if prepared not in self._opened:
            if not (path := self.folder.parent / "-".join(map(str, prepared))).exists():
                self.preparer().prepare(*prepared).save(path)
            self.close()
            self._opened = {prepared: _Opened(Bundle.load(path), self)}
        return self._opened[prepared]

    def close(self) -> None:
        for opened in self._opened.values():
            opened.cache.close()

    def _once(self, run: Callable[[], Any], **what: Any) -> Any:
        if (key := json.dumps(what)) not in self._known:
            self._known[key] = run()
            emit(**what, result=self._known[key])
            with self._file.open("a") as file:
                print(json.dumps([key, self._known[key]]), file=file)
        return self._known[key]


class _Opened:
    """A prepared encoder, and the images as it sees them. Encoders that share a trunk share its cached output."""

    def __init__(self, bundle: Bundle, study: Study) -> None:
        self.bundle, self._study = bundle, study
        self.backbone = Backbone(bundle.encoder, study.config.adapt_blocks, study.device, study.config.precision)
        self.cache = EncodingCache(study.folder.parent, self.backbone)

    @cached_property
    def reported(self) -> Streams:
        return Streams.encode(self._study.reported, self.cache)

    @cached_property
    def tuning(self) -> Streams:
        return Streams.encode(self._study.tuning, self.cache)

    @cached_property
    def frozen_tuning(self) -> Streams:
        return self.tuning.frozen()

    @cached_property
    def own_prior(self) -> Prior:
        """As `prep` makes it with no meta-epoch and no views."""
        features = features_of(self.reported.learned)
        count = min(_OWN_CLUSTERS, len(features) // 2)
        return clusters.prior(features, clusters.cluster(features, count, clusters.generator_for(_PREP_SEED, 0)))
