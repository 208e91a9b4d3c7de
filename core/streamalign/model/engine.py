"""A model's bundle, settings and method: what takes it from one state to the next, and from a state to answers."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign import storage
from streamalign.adaptation.trainer import Trainer
from streamalign.bundle import Bundle, Manifest
from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.pacing import paced
from streamalign.encoder.run import Backbone
from streamalign.images import Framing
from streamalign.memory.classes import Classes
from streamalign.memory.ledger import Ledger
from streamalign.memory.statistics import Statistics
from streamalign.model.changes import Change
from streamalign.model.learn import Learn
from streamalign.model.methods import Method
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report
from streamalign.model.solution import Solution
from streamalign.model.state import State

_INSPECTION_SIZE = 392


def trunk_key(manifest: Manifest, config: LearningConfig) -> Hashable:
    """Models with equal keys can share a `Backbone`."""
    return manifest.id, _size(manifest, config), config.adapt_blocks, config.precision, config.int8_scheme


def framing_of(backbone: Backbone, config: LearningConfig) -> Framing:
    step = backbone.step if config.good and config.image_size != "bundle" else None
    return Framing(backbone.image_size, config.region, config.white_level, step, bool(config.good))


def inspection_size(manifest: Manifest) -> int:
    """An encoder that was made for very small images is not stretched so far."""
    own = manifest.encoder.image_size
    return max(own, min(_INSPECTION_SIZE, 3 * own))


def _size(manifest: Manifest, config: LearningConfig) -> int:
    if isinstance(config.image_size, int):
        return config.image_size
    return inspection_size(manifest) if config.good and not config.image_size else manifest.encoder.image_size


class Engine:
    """It runs `on` a device, or on a backbone that other models use too."""

    def __init__(self, bundle: Bundle, config: LearningConfig, on: torch.device | Backbone) -> None:
        self.bundle, self.config = bundle, config
        if not isinstance(on, Backbone):
            size = _size(bundle.manifest, config)
            on = Backbone(bundle.encoder, config.adapt_blocks, on, config.precision, size, config.int8_scheme)
        self.backbone = on
        self.framing = framing_of(self.backbone, config)
        self.trainer = Trainer(self.backbone, bundle.prior, config)
        self.method = Method(self.trainer, bundle.manifest.reads_text)

    def encode(self, images: Tensor | Sequence[Tensor] | Encoded) -> Encoded:
        """Pixels as `framing` gives them: uint8 [N, H, W, 3], or a list of [H, W, 3]."""
        return self.method.encode(images)

    def start(self) -> State:
        empty = Statistics.empty(self.backbone.width)
        return State(Classes(), Ledger(empty, empty))

    def adopt(self, state: State) -> State:
        """Make a state that was read from storage ready to go on."""
        return replace(state, adaptation=storage.to_device(state.adaptation, self.backbone.device))

    def apply(self, state: State, change: Change, before: Predictor | None = None) -> tuple[State, Report]:
        """`before` judges a batch for the report."""
        return (
            change.apply(state, self.method, before) if isinstance(change, Learn) else change.apply(state, self.method)
        )

    def solve(self, state: State) -> Solution:
        state = state.finished()
        with self.method.solving, paced():
            return self.method.solve(state)

    def predictor(self, solution: Solution) -> Predictor:
        return Predictor(solution, self.backbone, [*self.method.views.values()], self.config.changed(solution.settings))
