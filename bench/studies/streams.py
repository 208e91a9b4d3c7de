"""The labeled images of a study, and one Si-Blurry stream over them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from bench.common import features_of, frozen
from streamalign import Encoded
from streamalign.evaluation.cache import EncodingCache, File
from streamalign.evaluation.dataset import Dataset
from streamalign.evaluation.replay import Contestant, ordered, replay
from streamalign.evaluation.scores import summarize
from streamalign_client import read_labeled

Images = list[tuple[File, str]]
Figures = tuple[float, float]  # A_AUC and A_Last


def choose(folder: Path, classes: slice, learned: int, scored: int, test: Path | None = None) -> tuple[Images, Images]:
    """Of these classes in a fixed shuffle, `learned` images each for the stream and `scored` others.

    Photos that come in bursts need a `test` folder to be scored on. Then a class may have fewer of either.
    """
    members = _by_class(folder)
    others = _by_class(test) if test else {label: images[learned:] for label, images in members.items()}
    labels, least = np.random.default_rng(1).permutation(sorted(members))[classes].tolist(), 1 if test else scored
    if len(labels) < classes.stop - classes.start or min(len(others.get(each, ())) for each in labels) < least:
        raise SystemExit(f"{folder} needs {classes.stop} classes with {least} images to score; ask for fewer")
    return (
        [image for label in labels for image in members[label][:learned]],
        [image for label in labels for image in others[label][:scored]],
    )


def _by_class(folder: Path) -> dict[str, Images]:
    members: dict[str, Images] = {}
    for item in read_labeled(folder):
        members.setdefault(item.label, []).append((item.path, item.label))
    return members


@dataclass(frozen=True)
class Streams:
    learned: Dataset
    scored: Dataset

    @classmethod
    def encode(cls, images: tuple[Images, Images], cache: EncodingCache) -> "Streams":
        return cls(*(Dataset.encode(part, cache) for part in images))

    def frozen(self) -> "Streams":
        """With the frozen view alone, in memory."""
        return Streams(*(replace(part, cache=_Features(part)) for part in (self.learned, self.scored)))

    def run(self, contestant: Contestant, seed: int, batch_size: int) -> Figures:
        figures = summarize(replay(contestant, ordered(self.learned, "si-blurry", seed), self.scored, batch_size))
        return figures["a_auc"], figures["a_last"]


class _Features(EncodingCache):
    def __init__(self, data: Dataset) -> None:
        self._rows, self._features = {key: row for row, key in enumerate(data.keys)}, features_of(data)

    def get(self, keys: Sequence[bytes]) -> Encoded:
        return frozen(self._features[torch.tensor([self._rows[key] for key in keys])])
