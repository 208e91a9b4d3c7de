"""The magnetic tiles (Huang, Qiu and Yuan), as published, in three folds. It needs only the standard library.

Each tile was photographed at about six exposures, whose names end in neighbouring numbers. So a fold is a run of each
class in the order of those numbers.
"""

from pathlib import Path
from typing import NamedTuple

GOOD, FOLDS = "Free", range(3)


class Tile(NamedTuple):
    path: Path
    label: str
    fold: int


def tiles(data: Path) -> list[Tile]:
    found = []
    for folder in sorted(data.glob("MT_*")):
        paths = sorted(folder.rglob("*.jpg"), key=lambda path: int(path.stem.split("_")[-1]))
        found += [Tile(path, folder.name[3:], len(FOLDS) * at // len(paths)) for at, path in enumerate(paths)]
    return found
