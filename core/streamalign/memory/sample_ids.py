"""Which sample ids were learned, and under which class."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


def key_of(sample_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(sample_id.encode(), digest_size=8).digest(), "little", signed=True)


def _none() -> Tensor:
    return torch.zeros(0, dtype=torch.int64)


@dataclass(frozen=True)
class SampleIds:
    keys: Tensor = field(default_factory=_none)  # oldest first
    class_ids: Tensor = field(default_factory=_none)

    def find(self, keys: Sequence[int]) -> dict[int, int]:
        rows = self._among(keys)
        return dict(zip(self.keys[rows].tolist(), self.class_ids[rows].tolist(), strict=True))

    def added(self, keys: Tensor, class_ids: Tensor, window: int) -> "SampleIds":
        return SampleIds(torch.cat([self.keys, keys])[-window:], torch.cat([self.class_ids, class_ids])[-window:])

    def without(self, keys: Sequence[int]) -> "SampleIds":
        rows = ~self._among(keys)
        return SampleIds(self.keys[rows], self.class_ids[rows])

    def moved(self, source: int, target: int | None) -> "SampleIds":
        rows = self.class_ids == source
        if target is None:
            return SampleIds(self.keys[~rows], self.class_ids[~rows])
        return SampleIds(self.keys, self.class_ids.masked_fill(rows, target))

    def _among(self, keys: Sequence[int]) -> Tensor:
        """A binary search among the few new keys, since sorting the many known ones is slow."""
        wanted, known = np.sort(np.array([0, *keys], dtype=np.int64)), self.keys.numpy()
        return torch.from_numpy(wanted[np.searchsorted(wanted[:-1], known)] == known)
