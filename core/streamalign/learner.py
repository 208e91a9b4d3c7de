"""The learner, for notebooks and programs with no server."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from streamalign import storage
from streamalign.bundle import DEFAULT_NAME, Bundle
from streamalign.config import LIVE, LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.hardware import pick_device
from streamalign.errors import ConfigError, InputError
from streamalign.export import Export
from streamalign.images import Decoded, ImageSource, read_image
from streamalign.labels import check_labels, check_sample_ids, normalize, tidy_name
from streamalign.marks import Given, check_marks
from streamalign.memory.sources import KeptImage
from streamalign.model import changes
from streamalign.model.compaction import compacted
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.naming import AddClasses
from streamalign.model.predictor import Prediction, Predictor
from streamalign.model.report import Report

logger = logging.getLogger(__name__)

Images = Sequence[ImageSource] | Encoded
Label = str | int

_PREDICT_BATCH, _PREDICT_PIXELS = 256, 16_000_000


class Learner:
    """An image classifier that learns from one pass. A change happens whole, or raises and changes nothing.

    Images are paths, file contents, PIL images or uint8 arrays.
    """

    def __init__(
        self, bundle: Bundle | None = None, config: LearningConfig | None = None, *, device: str = "auto"
    ) -> None:
        config = config or LearningConfig()
        self._engine = Engine(bundle or Bundle.named(config.bundle or DEFAULT_NAME), config, pick_device(device))
        self._state = self._engine.start()
        self._solved: Predictor | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> "Learner":
        """Open a file from `save`, or a server's export."""
        export = Export.read(Path(path))
        learner = cls(export.bundle, export.config, device=device)
        learner._state = learner._engine.adopt(export.state)
        return learner

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with everything, the encoder included."""
        export = Export(self._engine.bundle, self._engine.config, self._state, self._engine.backbone.precision)
        storage.write_atomically(Path(path), storage.dumps(export), mode=0o600)

    @property
    def config(self) -> LearningConfig:
        return self._engine.config.changed(self._state.settings)

    @property
    def version(self) -> int:
        """The number of changes so far."""
        return self._state.version

    @property
    def classes(self) -> dict[str, int]:
        """Samples learned, by label. A class that has only a name has 0."""
        seen = dict(enumerate(self._state.ledger.total.seen.tolist()))
        return {label: seen.get(id_, 0) for id_, label in enumerate(self._state.classes.labels) if label is not None}

    @property
    def coverage(self) -> float | None:
        """The share of new images that should get a `sure_label`. None for an inspection model."""
        return self._predictor().solution.coverage(self.config.target_precision)

    @property
    def defect_threshold(self) -> float | None:
        """A part with a higher `defect_score` is rejected. None without `good`, or with too few good images."""
        inspection = self._predictor().solution.inspection
        return inspection.threshold if inspection else None

    @property
    def warnings(self) -> tuple[str, ...]:
        """What an inspection model lacks for its `false_reject_rate`."""
        inspection = self._predictor().solution.inspection
        return inspection.warnings if inspection else ()

    def encode(self, images: Images) -> Encoded:
        """Run the frozen part once. The result suits any learner with this bundle, size, cut and `precision`.

        An inspection model needs the encoding of an inspection model.
        """
        return self._engine.encode(self._pixels(images))

    def learn(
        self,
        images: Images,
        labels: Sequence[Label],
        sample_ids: Sequence[Label] | None = None,
        *,
        again: bool = False,
        marks: Sequence[Given] | None = None,
    ) -> Report:
        """A file that is known, or that lost this label in a correction, is skipped unless it comes `again`."""
        pixels = self._pixels(images, to_learn=True)
        texts = check_labels(labels, len(pixels))
        ids = None if sample_ids is None else check_sample_ids(sample_ids, len(pixels))
        sources = () if isinstance(images, Encoded) else images
        names = [tidy_name(Path(each).name) if isinstance(each, str | os.PathLike) else "" for each in sources]
        change = Learn(pixels, texts, ids, names=names, time=time.time(), files=[*map(_file, sources)], again=again)
        outlined = change if marks is None else replace(change, marks=check_marks(marks, len(pixels)))
        return self._apply(outlined, self._predictor())

    def add_classes(self, labels: Sequence[Label], descriptions: Sequence[str | None] | None = None) -> Report:
        """Add classes that have no image yet, or give known ones their names. It needs the bundle `siglip`."""
        return self._apply(AddClasses.of(self._engine.bundle.manifest, self.config, labels, descriptions))

    def predict(
        self, images: Images, top_k: int = 5, *, explain: bool = False, examples: int = 0, features: bool = False
    ) -> list[Prediction]:
        """`examples` adds so many of the nearest samples, and `features` the image's feature vector."""
        if examples < 0:
            raise InputError(f"examples is {examples}; it must be at least 0")
        if top_k < 1:
            raise InputError(f"top_k is {top_k}; it must be at least 1")
        predictor, count = self._predictor(), len(_checked(images))
        size = max(1, min(_PREDICT_BATCH, _PREDICT_PIXELS // self._engine.framing.size**2))
        parts = (images[start : start + size] for start in range(0, count, size))
        return [
            prediction
            for part in parts
            for prediction in predictor.predict(self.encode(part), top_k, explain, examples, features)
        ]

    def rename(self, label: Label, to: Label) -> Report:
        """The old label stays as an alias."""
        return self._apply(changes.Rename(normalize(label), normalize(to)))

    def merge(self, label: Label, to: Label) -> Report:
        return self._apply(changes.Merge(normalize(label), normalize(to)))

    def delete(self, label: Label) -> Report:
        return self._apply(changes.Delete(normalize(label)))

    def retract(self, version: int) -> Report:
        """Take one batch back, and keep what was learned later."""
        return self._apply(changes.Retract(version))

    def erase(self, sample_ids: Sequence[Label]) -> Report:
        return self._apply(changes.Erase(check_sample_ids(sample_ids, len(sample_ids), distinct=False)))

    def relabel(self, sample_ids: Sequence[Label], labels: Sequence[Label]) -> Report:
        """Give samples in the retract window other labels, as if they had come with them."""
        ids = check_sample_ids(sample_ids, len(sample_ids))
        return self._apply(changes.Relabel(ids, check_labels(labels, len(ids))))

    def mark(self, sample_ids: Sequence[Label], marks: Sequence[Given]) -> Report:
        """Replace the boxes, polygons and masks that show where these samples' defects lie."""
        ids = check_sample_ids(sample_ids, len(sample_ids))
        return self._apply(changes.Mark(ids, check_marks(marks, len(ids))))

    def unalias(self, label: Label) -> Report:
        """Free an alias, so that it can name a class of its own."""
        return self._apply(changes.Unalias(normalize(label)))

    def configure(self, **settings: str | float) -> Report:
        """Change the settings that bear only on answers, such as `unknown_rate` and `target_precision`."""
        if fixed := settings.keys() - set(LIVE):
            raise ConfigError(f"{fixed.pop()} is fixed once a model is made; only {', '.join(LIVE)} can change")
        checked = LearningConfig.model_validate(settings)
        return self._apply(changes.Configure(checked.model_dump(exclude_unset=True)))

    def reset_adapter(self) -> Report:
        """Forget all gradient steps, and keep the memory."""
        return self._apply(changes.ResetAdapter())

    def _apply(self, change: changes.Change, before: Predictor | None = None) -> Report:
        state, report = self._engine.apply(self._state, change, before)
        self._state, self._solved = compacted(self._state, state, self._engine.method), None
        return report

    def _predictor(self) -> Predictor:
        self._solved = self._solved or self._engine.predictor(self._engine.solve(self._state))
        return self._solved

    def _pixels(self, images: Images, to_learn: bool = False) -> list[torch.Tensor] | Encoded:
        if not len(_checked(images)):
            raise InputError("there are no images; give at least one", "no_images")
        if isinstance(images, Encoded):
            return images
        decoded = [self._decode(index, image, to_learn) for index, image in enumerate(images)]
        for warning in [f"image {index} {each.warning}" for index, each in enumerate(decoded) if each.warning][:1]:
            logger.warning(warning)
        return [torch.from_numpy(each.pixels) for each in decoded]

    def _decode(self, index: int, image: ImageSource, to_learn: bool) -> Decoded:
        try:
            decoded = read_image(image, self._engine.framing)
            return Decoded(decoded.learnable(), decoded.warning) if to_learn else decoded
        except InputError as error:
            raise InputError(f"image {index}: {error}", error.code) from error


def _file(image: ImageSource) -> str:
    content = Path(image).read_bytes() if isinstance(image, str | os.PathLike) else image
    return KeptImage.of(content).file if isinstance(content, bytes) else ""


def _checked(images: Images) -> Images:
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise InputError("give a list of images, even for one")
    if (
        isinstance(images, np.ndarray)
        and images.dtype.kind in "buif"
        and (images.ndim < 3 or (images.ndim == 3 and images.shape[-1] <= 4))
    ):
        raise InputError(f"an array of shape {images.shape} is one image; give a list of images, even for one")
    return images
