"""How a model sees a file."""

import math
from dataclasses import dataclass

from streamalign.images.frame import Region, WhiteLevel

# Widths over heights, from 1:10 to 10:1. With few shapes, frames that differ by some pixels still share a batch.
_ASPECTS = [(4 / 3) ** power for power in range(-8, 9)]


@dataclass(frozen=True)
class Framing:
    """The image or its `region`, resized to about `size`² pixels.

    With a `step`, the pixels keep the aspect ratio within a sixth, and their sides are multiples of it. Without one,
    they are squashed to a square.
    """

    size: int
    region: Region | None = None
    white_level: WhiteLevel = None
    step: int | None = None
    exact: bool = False  # otherwise a large JPEG is decoded at a reduced scale, which filters in its own way

    def shapes(self) -> list[tuple[int, int]]:
        """Each height and width that the pixels can have, from the tallest to the widest."""
        if not (step := self.step):
            return [(self.size, self.size)]
        sides = [step * max(1, round(self.size / step * math.sqrt(aspect))) for aspect in _ASPECTS]
        return list(dict.fromkeys(zip(reversed(sides), sides, strict=True)))

    def shape(self, height: int, width: int) -> tuple[int, int]:
        """Of the pixels for an image that has these sides once it is upright and cut."""
        return min(self.shapes(), key=lambda shape: max(ratio := shape[0] * width / (shape[1] * height), 1 / ratio))
