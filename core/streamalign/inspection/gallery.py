"""The latest images of an inspection model, kept as their patches. All that the patch view knows is solved from these.

P patches of W channels, d features.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_STEPS = 15  # four bits
_BYTES, _FEWEST_KEPT, _MOST_KEPT = 44_000_000, 240, 960
_EVICTED_AT_ONCE = 32  # each eviction of a good image costs a new bank
_GOOD_SHARE = 4  # a good class keeps this many times the images of a defect
_LONG_LIVED_EVERY, _LONG_LIFE = 16, 4


@dataclass(frozen=True)
class Specimen:
    serial: int
    class_id: int
    key: int
    features: Tensor  # [d] the frozen view
    codes: Tensor  # [P, W / 2] uint8, two channels in each
    scales: Tensor  # [2, W] fp16: each channel's least value in this image, and its step

    @classmethod
    def of(cls, serial: int, class_id: int, key: int, features: Tensor, patches: Tensor) -> "Specimen":
        values = patches.cpu().flatten(0, -2).float()
        low, high = values.aminmax(dim=0)
        scales = torch.stack([low, ((high - low) / _STEPS).clamp_min(1e-6)]).half()
        first, second = ((values - scales[0]) / scales[1]).round().clamp(0, _STEPS).byte().chunk(2, dim=1)
        return cls(serial, class_id, key, features.clone(), first << 4 | second, scales)

    def patches(self, rows: Tensor | slice = slice(None)) -> Tensor:
        codes, (low, step) = self.codes[rows], self.scales.float()
        return torch.addcmul(low, torch.cat([codes >> 4, codes & _STEPS], dim=1).float(), step)


def capacity(specimen: Specimen) -> int:
    size = specimen.features.nbytes + specimen.codes.nbytes + specimen.scales.nbytes
    return min(max(_BYTES // size, _FEWEST_KEPT), _MOST_KEPT)


def trimmed(gallery: Sequence[Specimen], good: frozenset[int]) -> tuple[Specimen, ...]:
    """A full gallery loses the oldest images of its largest classes.

    A few live longer, so that a look that was common a while ago is still known, and a flood can be taken back.
    """
    room = capacity(gallery[-1])
    if len(gallery) <= room:
        return tuple(gallery)

    def age(each: Specimen) -> float:
        return (gallery[-1].serial - each.serial) / (1 if each.serial % _LONG_LIVED_EVERY else _LONG_LIFE)

    places, ranked = Counter[int](), []
    for each in sorted(gallery, key=age):
        ranked.append((places[each.class_id] / (_GOOD_SHARE if each.class_id in good else 1), each))
        places[each.class_id] += 1
    kept = (each for _, each in sorted(ranked, key=lambda pair: pair[0])[: room - _EVICTED_AT_ONCE])
    return tuple(sorted(kept, key=lambda each: each.serial))
