"""Which sample ids were learned, and under which class."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

_GIVEN = re.compile("~[0-9a-f]{16}")


def key_of(sample_id: str) -> int:
    digest = (
        bytes.fromhex(sample_id[1:])
        if is_given(sample_id)
        else hashlib.blake2b(sample_id.encode(), digest_size=8).digest()
    )
    return int.from_bytes(digest, "little", signed=True)


def given_id(key: int) -> str:
    """The id of a sample that came without one is its key, spelled out."""
    return "~" + key.to_bytes(8, "little", signed=True).hex()


def given_key(version: int, serial: int) -> int:
    return key_of(f"\0{version} {serial}")


def is_given(sample_id: str) -> bool:
    return bool(_GIVEN.fullmatch(sample_id))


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

    def relabeled(self, class_ids: dict[int, int]) -> "SampleIds":
        """`class_ids` is by key."""
        rows = self._among(list(class_ids))
        new = torch.tensor([class_ids[key] for key in self.keys[rows].tolist()], dtype=torch.int64)
        return SampleIds(self.keys, self.class_ids.masked_scatter(rows, new))

    def moved(self, source: int, target: int | None) -> "SampleIds":
        rows = self.class_ids == source
        if target is None:
            return SampleIds(self.keys[~rows], self.class_ids[~rows])
        return SampleIds(self.keys, self.class_ids.masked_fill(rows, target))

    def _among(self, keys: Sequence[int]) -> Tensor:
        """A binary search among the few new keys, since sorting the many known ones is slow."""
        wanted, known = np.sort(np.array([0, *keys], dtype=np.int64)), self.keys.numpy()
        return torch.from_numpy(wanted[np.searchsorted(wanted[:-1], known)] == known)
