"""Large and faint defects, painted on three textures of NEU steel (Song and Yan) that stand for good surfaces.

python -m bench.inspection.steel DATA [N]     N takes every so many images.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bench.common import emit
from bench.inspection.common import Line, figures
from bench.inspection.paint import KINDS, painted
from streamalign.images import to_png

_TEXTURES = ("crazing", "rolled-in_scale", "pitted_surface")
_TRAINING = 60  # of each texture's 100 images, in the order of their numbers


@dataclass(frozen=True)
class Sheet:
    path: Path
    number: int
    label: str

    def read_bytes(self) -> bytes:
        seed = 1000 * _TEXTURES.index(self.path.parent.name) + self.number
        with Image.open(self.path) as file:
            image = file.convert("L")
        return to_png(np.array(image if self.label == "good" else painted(image, self.label, seed)))


def sheets(data: Path) -> list[Sheet]:
    """A training image is either good or painted. A test image is both."""
    found = []
    for texture in _TEXTURES:
        paths = sorted((data / texture).iterdir(), key=lambda path: int(path.stem.split("_")[-1]))
        for number, path in enumerate(paths):
            kind = KINDS[number % len(KINDS)]
            labels = ("good", kind) if number >= _TRAINING else ("good" if number % 20 < 13 else kind,)
            found += [Sheet(path, number, label) for label in labels]
    return found


def main(data: Path, every: int = 1) -> None:
    items = [each for each in sheets(data) if each.number % every == 0]
    line = Line([(each, each.label) for each in items], "good")
    is_test, is_good = np.array([(each.number >= _TRAINING, each.label == "good") for each in items]).T
    start, test = line.taught(np.flatnonzero(~is_test & is_good).tolist()), np.flatnonzero(is_test).tolist()
    defects = np.random.default_rng(0).permutation(np.flatnonzero(~is_test & ~is_good)).tolist()
    for count in (0, 1, 2, 4, 8, 16, len(defects)):
        result = line.scored(line.taught(defects[:count], start), test)
        emit(taught=count, **figures(result), rejected=result.rejected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
