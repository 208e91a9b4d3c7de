"""Labeled images whose encodings are in the cache."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamalign.encoder.encoded import Encoded
from streamalign.errors import InputError
from streamalign.evaluation.cache import EncodingCache, File
from streamalign.labels import normalize

logger = logging.getLogger(__name__)
TEST_EVERY = 5


@dataclass(frozen=True)
class Dataset:
    cache: EncodingCache
    keys: Sequence[bytes]
    labels: Sequence[str]

    @classmethod
    def encode(
        cls, items: Sequence[tuple[File, str]], cache: EncodingCache, advance: Callable[[int], None] = lambda _: None
    ) -> "Dataset":
        """Files that cannot be read are named and left out."""
        keys, labels = [], []
        for (_, label), key in zip(items, cache.add([path for path, _ in items], advance), strict=True):
            if isinstance(key, InputError):
                logger.warning("Skipping %s", key)
            else:
                keys.append(key)
                labels.append(normalize(label))
        return cls(cache, keys, labels)

    def __len__(self) -> int:
        return len(self.keys)

    def subset(self, rows: Sequence[int]) -> "Dataset":
        return Dataset(self.cache, [self.keys[row] for row in rows], [self.labels[row] for row in rows])

    def batches(self, size: int) -> Iterator[tuple[Encoded, Sequence[str]]]:
        for start in range(0, len(self), size):
            yield self.cache.get(self.keys[start : start + size]), self.labels[start : start + size]

    def split(self) -> tuple["Dataset", "Dataset"]:
        """A fifth of each class, and at least one image, for testing. Copies of a file stay on one side."""
        members: dict[str, set[bytes]] = {}
        for key, label in zip(self.keys, self.labels, strict=True):
            members.setdefault(label, set()).add(key)
        return self.apart({key for keys in members.values() for key in sorted(keys)[1::TEST_EVERY]})

    def apart(self, tested: set[bytes]) -> tuple["Dataset", "Dataset"]:
        """The images without these keys, and those with them."""
        is_test = np.array([key in tested for key in self.keys], dtype=bool)
        return self.subset(np.flatnonzero(~is_test).tolist()), self.subset(np.flatnonzero(is_test).tolist())
