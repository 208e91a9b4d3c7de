"""The latest images of an inspection model, kept as their patches. All that the patch view knows is solved from these.

P patches of W channels, d features.
"""

import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.encoder.taps import APPEARANCE
from streamalign.inspection import frames

_STEPS = 15  # four bits
_GOOD_BYTES, _FEWEST_GOOD, _MOST_GOOD = 58_000_000, 40, 960
_DEFECT_BYTES, _FEWEST_DEFECTS, _MOST_DEFECTS = 32_000_000, 16, 480
_EVICTED_SHARE = 16  # one in so many goes at once, since each eviction of a good image costs a new bank
_LONG_LIVED_EVERY, _LONG_LIFE = 16, 4


@dataclass(frozen=True)
class GalleryImage:
    serial: int
    class_id: int
    key: int
    features: Tensor  # [d] the frozen view
    codes: Tensor  # [P, W / 2] uint8, two channels in each
    scales: Tensor  # [2, W] fp16: each channel's least value in this image, and its step
    rows: int = 0  # of patches; formats 1 and 2 kept squares, and did not measure the frame
    measures: Tensor | None = None
    hues: Tensor | None = None  # [P, 2] fp16

    @classmethod
    def of(cls, serial: int, class_id: int, key: int, features: Tensor, grid: Tensor) -> "GalleryImage":
        """`grid` is an image's patches as the encoder gives them."""
        values, appearance = grid.cpu().flatten(0, 1).float().tensor_split([-APPEARANCE], dim=1)
        low, high = values.aminmax(dim=0)
        scales = torch.stack([low, ((high - low) / _STEPS).clamp_min(1e-6)]).half()
        first, second = ((values - scales[0]) / scales[1]).round().clamp(0, _STEPS).byte().chunk(2, dim=1)
        measures, hues = frames.measures(appearance[None])[0], frames.hues(appearance).half()
        return cls(serial, class_id, key, features.clone(), first << 4 | second, scales, len(grid), measures, hues)

    @property
    def shape(self) -> tuple[int, int]:
        rows = self.rows or math.isqrt(len(self.codes))
        return rows, len(self.codes) // rows

    def patches(self, rows: Tensor | slice = slice(None)) -> Tensor:
        codes, (low, step) = self.codes[rows], self.scales.float()
        return torch.addcmul(low, torch.cat([codes >> 4, codes & _STEPS], dim=1).float(), step)

    def grid(self) -> Tensor:
        return torch.unflatten(self.patches(), 0, self.shape)

    def hue_grid(self) -> Tensor:
        return torch.zeros(*self.shape, 2) if self.hues is None else self.hues.float().view(*self.shape, 2)


def trimmed(gallery: Sequence[GalleryImage], good: frozenset[int], marked: Container[int]) -> tuple[GalleryImage, ...]:
    """Good images and defects each have their room, so that a defect never costs a new bank."""
    size = sum(each.nbytes for each in vars(gallery[-1]).values() if isinstance(each, Tensor))
    for_good = min(max(_GOOD_BYTES // size, _FEWEST_GOOD), _MOST_GOOD)
    for_defects = min(max(_DEFECT_BYTES // size, _FEWEST_DEFECTS), _MOST_DEFECTS)
    kept = [
        *_within(for_good, [each for each in gallery if each.class_id in good], ()),
        *_within(for_defects, [each for each in gallery if each.class_id not in good], marked),
    ]
    return tuple(sorted(kept, key=lambda each: each.serial))


def _within(room: int, images: list[GalleryImage], marked: Container[int]) -> list[GalleryImage]:
    """The oldest of the largest classes go, those without marks first.

    A few live longer, so that a look that was common a while ago is still known, and a flood can be taken back.
    """
    if len(images) <= room:
        return images

    def age(each: GalleryImage) -> tuple[bool, float]:
        life = 1 if each.serial % _LONG_LIVED_EVERY else _LONG_LIFE
        return each.key not in marked, (images[-1].serial - each.serial) / life

    places, ranked = Counter[int](), []
    for each in sorted(images, key=age):
        ranked.append((places[each.class_id], each))
        places[each.class_id] += 1
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])[: room - room // _EVICTED_SHARE]]
