"""Which sample ids were learned, and from which file and under which class."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_GIVEN, _HASH = re.compile("~[0-9a-f]{16}"), re.compile("[0-9a-f]{32}")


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


def file_key(text: str) -> int:
    """Of the start of a file's SHA-256, or of an id that was made from that. 0 for any other text."""
    return key_of(f"~{text[:16]}") if _HASH.fullmatch(text) else 0


def among(known: Tensor, keys: Sequence[int]) -> Tensor:
    """A binary search among the few new keys, since sorting the many known ones is slow."""
    wanted, many = np.sort(np.array([0, *keys], dtype=np.int64)), known.numpy()
    return torch.from_numpy((wanted[np.searchsorted(wanted[:-1], many)] == many) & (many != 0))


def no_keys() -> Tensor:
    return torch.zeros(0, dtype=torch.int64)


class Known(NamedTuple):
    key: int
    class_id: int
    file: int = 0  # its key, if it is known
    is_named: bool = False  # whether the caller chose its id


@dataclass(frozen=True)
class SampleIds:
    """The columns of `Known`, the oldest row first."""

    keys: Tensor = field(default_factory=no_keys)
    class_ids: Tensor = field(default_factory=no_keys)
    files: Tensor = field(default_factory=no_keys)
    are_named: Tensor = field(default_factory=lambda: no_keys().bool())

    def __post_init__(self) -> None:
        """Formats 1 and 2 have the first two columns only."""
        if len(self.files) < len(self.keys):
            vars(self).update(files=0 * self.keys, are_named=torch.ones(len(self.keys), dtype=torch.bool))

    def __getitem__(self, rows: Tensor | slice) -> "SampleIds":
        """`rows` is a mask, or a slice."""
        at = rows if isinstance(rows, slice) else np.flatnonzero(rows.numpy())
        return SampleIds(*(torch.from_numpy(each.numpy()[at]) for each in vars(self).values()))

    def rows(self) -> list[Known]:
        return [*map(Known, *(each.tolist() for each in vars(self).values()))]

    def find(self, keys: Sequence[int]) -> dict[int, int]:
        """Class ids by key."""
        return {each.key: each.class_id for each in self.of_keys(keys).rows()}

    def of_keys(self, keys: Sequence[int]) -> "SampleIds":
        return self[among(self.keys, keys)]

    def of_files(self, files: Sequence[int]) -> "SampleIds":
        return self[among(self.files, files)]

    def resolve(self, ids: Sequence[str]) -> list[Known | None]:
        """An id that was made from a file finds that file's sample, whichever id that has."""
        by_key = {each.key: each for each in self.of_keys([*map(key_of, ids)]).rows()}
        by_file = {each.file: each for each in self.of_files([*map(file_key, ids)]).rows()}
        return [by_key.get(key_of(each)) or by_file.get(file_key(each)) for each in ids]

    def added(self, rows: Sequence[Known], window: int) -> "SampleIds":
        if not rows:
            return self
        columns = zip(vars(self).values(), zip(*rows, strict=True), strict=True)
        return SampleIds(*(torch.cat([old, torch.tensor(new)])[-window:] for old, new in columns))

    def without(self, keys: Sequence[int]) -> "SampleIds":
        return self[~among(self.keys, keys)]

    def apart_from(self, other: "SampleIds") -> "SampleIds":
        return self[~torch.isin(self.keys, other.keys)]

    def relabeled(self, class_ids: dict[int, int]) -> "SampleIds":
        """`class_ids` is by key."""
        rows = among(self.keys, list(class_ids))
        new = torch.tensor([class_ids[key] for key in self.keys[rows].tolist()], dtype=torch.int64)
        return replace(self, class_ids=self.class_ids.masked_scatter(rows, new))

    def moved(self, source: int, target: int | None) -> "SampleIds":
        rows = self.class_ids == source
        return self[~rows] if target is None else replace(self, class_ids=self.class_ids.masked_fill(rows, target))
