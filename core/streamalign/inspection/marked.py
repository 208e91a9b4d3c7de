"""The marks on a model's samples. They belong to the sample and not to its encoding, so they outlast a relearning."""

import itertools
import json
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from streamalign.images import Region
from streamalign.memory.sample_ids import no_keys
from streamalign.storage import Texts

_MOST_BYTES, _ROW_BYTES = 8_000_000, 100


class Outline(NamedTuple):
    marks: str  # as `check_marks` gives them
    crop: Region | None = None  # the part of the image that the sample is
    learned: str = ""  # the digest of the last marks that came with the image, whatever replaced them since


@dataclass(frozen=True)
class Marked:
    """The latest last. A sample whose marks were cleared keeps a row, so that its label file does not undo that."""

    keys: Tensor = field(default_factory=no_keys)
    marks: Texts = field(default_factory=Texts)
    crops: Texts = field(default_factory=Texts)
    learned: Texts = field(default_factory=Texts)

    @cached_property
    def by_key(self) -> dict[int, Outline]:
        crops = (json.loads(each) for each in self.crops)
        rows = zip(self.marks, crops, self.learned, strict=True)
        outlines = (Outline(marks, crop and (*crop,), learned) for marks, crop, learned in rows)
        return dict(zip(self.keys.tolist(), outlines, strict=True))

    def replaced(self, new: Mapping[int, Outline]) -> "Marked":
        """The oldest go when there is no room."""
        rows = [*(row for row in self.by_key.items() if row[0] not in new), *new.items()]
        sizes = itertools.accumulate(_ROW_BYTES + len(outline.marks) for _, outline in reversed(rows))
        return self._with(dict(rows[sum(size > _MOST_BYTES for size in sizes) :]))

    def only(self, keys: Container[int]) -> "Marked":
        return self._with({key: outline for key, outline in self.by_key.items() if key in keys})

    def _with(self, rows: dict[int, Outline]) -> "Marked":
        if rows == self.by_key:
            return self
        return Marked(
            torch.tensor([*rows], dtype=torch.int64),
            Texts(each.marks for each in rows.values()),
            Texts(json.dumps(each.crop) for each in rows.values()),
            Texts(each.learned for each in rows.values()),
        )
