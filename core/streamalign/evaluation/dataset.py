"""Labeled images whose encodings are in the cache."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from streamalign.encoder.encoded import Encoded
from streamalign.errors import InputError
from streamalign.evaluation.cache import EncodingCache, File
from streamalign.labels import normalize
from streamalign.marks import Given, check_marks
from streamalign.memory.copies import Likeness

logger = logging.getLogger(__name__)
TEST_EVERY, _BATCH = 5, 256


@runtime_checkable
class Outlined(File, Protocol):
    def marks(self) -> Given: ...


@dataclass(frozen=True)
class Dataset:
    cache: EncodingCache
    keys: Sequence[bytes]
    labels: Sequence[str]
    marks: Mapping[bytes, str] = field(default_factory=dict)  # by key, as `check_marks` gives them

    @classmethod
    def encode(
        cls, items: Sequence[tuple[File, str]], cache: EncodingCache, advance: Callable[[int], None] = lambda _: None
    ) -> "Dataset":
        """Files that cannot be read are named and left out."""
        keys, labels, marks = [], [], {}
        for (file, label), key in zip(items, cache.add([path for path, _ in items], advance), strict=True):
            if isinstance(key, InputError):
                logger.warning("Skipping %s", key)
                continue
            keys.append(key)
            labels.append(normalize(label))
            if isinstance(file, Outlined) and (given := file.marks()):
                (marks[key],) = check_marks([given], 1)
        return cls(cache, keys, labels, marks)

    def __len__(self) -> int:
        return len(self.keys)

    def subset(self, rows: Sequence[int]) -> "Dataset":
        return Dataset(self.cache, [self.keys[row] for row in rows], [self.labels[row] for row in rows], self.marks)

    def batches(self, size: int) -> Iterator[tuple[Encoded, Sequence[str]]]:
        for start in range(0, len(self), size):
            yield self.cache.get(self.keys[start : start + size]), self.labels[start : start + size]

    def split(self, spread: float) -> tuple["Dataset", "Dataset"]:
        """About a fifth of each class, and at least one image, for testing. Near-copies stay on one side.

        `spread` is the prior's.
        """
        if not len(self):
            return self, self
        ordered = self.subset(sorted(range(len(self)), key=self.keys.__getitem__))
        parts = [(encoded.features, encoded.colours) for encoded, _ in ordered.batches(_BATCH)]
        features, colours = (torch.cat(each) for each in zip(*parts, strict=True))
        class_ids = torch.from_numpy(np.unique(ordered.labels, return_inverse=True)[1])
        firsts = Likeness(features, colours, class_ids, spread).long_copies().tolist()
        members: dict[str, dict[int, set[bytes]]] = {}
        for key, label, first in zip(ordered.keys, ordered.labels, firsts, strict=True):
            members.setdefault(label, {}).setdefault(first, set()).add(key)
        return self.apart({key for groups in members.values() for key in _a_fifth([*groups.values()])})

    def apart(self, tested: set[bytes]) -> tuple["Dataset", "Dataset"]:
        """The images without these keys, and those with them."""
        is_test = np.array([key in tested for key in self.keys], dtype=bool)
        return self.subset(np.flatnonzero(~is_test).tolist()), self.subset(np.flatnonzero(is_test).tolist())


def _a_fifth(groups: list[set[bytes]]) -> set[bytes]:
    """Whole groups, and never all of them."""
    wanted, tested = (sum(map(len, groups)) + TEST_EVERY - 2) // TEST_EVERY, set[bytes]()
    for group in sorted(groups, key=min)[1:]:
        if len(tested) + len(group) / 2 <= wanted:
            tested |= group
    return tested or min(groups[1:], key=len, default=tested)
