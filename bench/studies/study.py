"""Tunes and runs the rows. A row is a preparation and a learner: a linear head's name, or a method of the product."""

import json
import math
import statistics
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bench.common import emit
from bench.studies.heads import HEADS
from bench.studies.learner import BaseLearner
from bench.studies.preparation import Preparer
from bench.studies.streams import Figures, Images, Streams
from bench.studies.tuning import best_rate
from streamalign import Bundle, LearningConfig, UpdateError
from streamalign.encoder.run import Backbone
from streamalign.evaluation.cache import EncodingCache
from streamalign.evaluation.replay import EngineContestant
from streamalign.model.engine import Engine

BASE = "mask"  # the learner that the preparations are compared under
_PREP_SEED, _TUNING_SEEDS = 1, (101, 102)
_FIRST_HEAD_RATE = 1e-3
_FIRST_ENCODER_RATES = {"joint": 1e-4, "sequential": 1e-5, "OML": 3e-6, "MetaPrep": 3e-5}
Prepared = tuple[str, float, int]  # a preparation, its rate and its seed


class Study:
    """Bundles and figures are kept in `folder`, so a run that was stopped goes on where it was."""

    def __init__(
        self,
        folder: Path,
        preparer: Callable[[], Preparer],
        config: LearningConfig,
        reported: tuple[Images, Images],
        tuning: tuple[Images, Images],
        device: torch.device,
    ) -> None:
        self.folder, self.preparer, self.config, self.device = folder, preparer, config, device
        self.reported, self.tuning, self.classes = reported, tuning, len({label for _, label in reported[0]})
        self._file, self._opened = folder / "figures.jsonl", dict[Prepared, _Opened]()
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        self._known = dict(map(json.loads, lines))

    def figures(self, preparation: str, learner: str, seed: int) -> Figures:
        """The seed is that of the stream's order and the adapter. All seeds share the prepared encoder."""
        prepared = (preparation, self.encoder_rate(preparation), _PREP_SEED)
        rate = self.head_rate(preparation, learner)

        def run() -> Figures:
            opened, config = self._open(prepared), self.config
            if rate is None:  # the product as it comes, on the same encoder and adapter
                shared = config.model_dump(include={"adapter", "adapt_blocks", "precision"})
                engine = Engine(opened.bundle, LearningConfig(method=learner, seed=seed, **shared), opened.backbone)
                return opened.reported.run(EngineContestant(engine), seed, config.step_size)
            return opened.reported.run(self._learner(opened, learner, rate, seed, adapts=True), seed, config.step_size)

        return self._once(run, stage="report", prepared=prepared, learner=learner, head_rate=rate, seed=seed)

    def encoder_rate(self, preparation: str) -> float:
        """Tuned with no adapter, which costs far less."""

        def score(rate: float) -> float:
            prepared = (preparation, rate, _PREP_SEED)
            return self._tuning_score(prepared, BASE, self._head_rate(prepared, BASE, adapts=False), adapts=False)

        return 0.0 if preparation == "none" else best_rate(score, _FIRST_ENCODER_RATES[preparation])

    def head_rate(self, preparation: str, learner: str) -> float | None:
        """Tuned with the adapter: a rate that suits fixed features can be too slow to follow moving ones."""
        prepared = (preparation, self.encoder_rate(preparation), _PREP_SEED)
        return self._head_rate(prepared, learner, adapts=True) if learner in HEADS else None

    def _head_rate(self, prepared: Prepared, head: str, adapts: bool) -> float:
        return best_rate(lambda rate: self._tuning_score(prepared, head, rate, adapts), _FIRST_HEAD_RATE)

    def _tuning_score(self, prepared: Prepared, head: str, rate: float, adapts: bool) -> float:
        """The mean of A_AUC and A_Last on the tuning classes."""

        def run() -> float:
            try:
                opened = self._open(prepared)
            except UpdateError:  # the preparation diverged
                return -math.inf
            streams = opened.tuning if adapts else opened.frozen_tuning
            learners = {seed: self._learner(opened, head, rate, seed, adapts) for seed in _TUNING_SEEDS}
            runs = (streams.run(learner, seed, self.config.step_size) for seed, learner in learners.items())
            return statistics.fmean(figure for figures in runs for figure in figures)

        return self._once(run, stage="tune" if adapts else "screen", prepared=prepared, learner=head, head_rate=rate)

    def _learner(self, opened: "_Opened", head: str, rate: float, seed: int, adapts: bool) -> BaseLearner:
        config = self.config.model_copy(update={"head_rate": rate, "seed": seed})
        return BaseLearner(opened.backbone, opened.bundle.prior, config, head, self.classes, adapts)

    def _open(self, prepared: Prepared) -> "_Opened":
        """One encoder is open at a time."""
        if prepared not in self._opened:
            if not (path := self.folder / "-".join(map(str, prepared))).exists():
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
