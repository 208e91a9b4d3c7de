"""Larger defects and a changing look, on three textures of NEU steel (Song and Yan) that stand for good surfaces.

python -m bench.inspection.steel DATA
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bench.common import emit
from bench.inspection.common import Line, figures
from bench.inspection.paint import KINDS, aged, painted
from streamalign.images import to_png

_TEXTURES = ("crazing", "rolled-in_scale", "pitted_surface")
_TRAINING = 60  # of each texture's 100 images, in the order of their numbers


@dataclass(frozen=True)
class Sheet:
    path: Path
    number: int
    label: str
    is_aged: bool

    def read_bytes(self) -> bytes:
        seed = 1000 * _TEXTURES.index(self.path.parent.name) + self.number
        with Image.open(self.path) as file:
            image = file.convert("L") if self.label == "good" else painted(file.convert("L"), self.label, seed)[0]
        return to_png(np.array(aged(image, seed) if self.is_aged else image))


def sheets(data: Path) -> list[Sheet]:
    """A training image is either good or painted. A test image is both, and in both looks."""
    found = []
    for texture in _TEXTURES:
        for number, path in enumerate(
            sorted((data / texture).iterdir(), key=lambda path: int(path.stem.split("_")[-1]))
        ):
            kind = KINDS[number % len(KINDS)]
            if number >= _TRAINING:
                found += [Sheet(path, number, label, look) for label in ("good", kind) for look in (False, True)]
            else:
                found.append(Sheet(path, number, "good" if number % 20 < 13 else kind, False))
    return found


def main(data: Path) -> None:
    items = sheets(data)
    line = Line([(each, each.label) for each in items], "good")

    def rows(
        train: bool, labels: tuple[str, ...], is_aged: bool = False, textures: tuple[str, ...] = _TEXTURES
    ) -> list[int]:
        return [
            row
            for row, each in enumerate(items)
            if (each.number < _TRAINING, each.is_aged) == (train, is_aged)
            and each.label in labels
            and each.path.parent.name in textures
        ]

    every, start = ("good", *KINDS), line.taught(rows(True, ("good",)))
    three = [row for kind in KINDS for row in rows(True, (kind,))[::7]]
    for stage, taught in (("good only", []), ("3 of each", three), ("all", rows(True, KINDS))):
        learner = line.taught(taught, start)
        for look in (False, True):
            emit(
                taught=stage,
                test="aged" if look else "same look",
                **figures(line.scored(learner, rows(False, every, look))),
            )
    counts, order = (0, 1, 2, 4, 8, 16, 32, 63), np.random.default_rng(0).permutation(rows(True, KINDS)).tolist()
    emit(
        taught=counts,
        auroc=[line.scored(line.taught(order[:each], start), rows(False, every)).auroc for each in counts],
    )
    for kind in KINDS:
        others, test = line.taught(rows(True, tuple(set(KINDS) - {kind})), start), rows(False, (kind,))
        emit(untaught=kind, good_only=line.scored(start, test).caught, others=line.scored(others, test).caught)
    for new in _TEXTURES:
        old = line.taught(rows(True, ("good",), textures=tuple(set(_TEXTURES) - {new})))
        for count in (0, 10, 39):
            learner = line.taught(rows(True, ("good",), textures=(new,))[:count], old)
            result = line.scored(learner, rows(False, every, textures=(new,)))
            emit(new_texture=new, good_images_of_it=count, **figures(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
