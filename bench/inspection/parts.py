"""Sets of parts, each as train/good, test/good, test/defect and ground_truth/defect.

python -m bench.inspection.parts DATA good|marks|teaching|frames|overlays
"""

import argparse
import base64
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from bench.common import emit
from bench.inspection import frames
from bench.inspection.common import Line, figures
from streamalign.marks import Given
from streamalign_cli.pictures import overlaid

_MARKED, _FRAMES, _SHEET_SIDE = 8, 2, 320


@dataclass(frozen=True)
class Photo:
    path: Path

    @property
    def mask(self) -> Path:
        return self.path.parents[2] / "ground_truth" / self.path.parent.name / f"{self.path.stem}_mask.png"

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def marks(self) -> Given:
        return [{"mask": base64.b64encode(self.mask.read_bytes()).decode()}] if self.mask.exists() else None


class Parts(Line):
    def __init__(self, folder: Path) -> None:
        splits = [sorted(folder.glob(f"{each}/*")) for each in ("train/good", "test/good", "test/defect")]
        self.name, self.photos = folder.name, [Photo(path) for paths in splits for path in paths]
        super().__init__([(each, each.path.parent.name) for each in self.photos], "good")
        ends = np.cumsum([0, *map(len, splits)]).tolist()
        train, self.sound, self.defects = (list(range(*ends[at : at + 2])) for at in range(3))
        self.start = self.taught(train)


def good(line: Parts) -> None:
    emit(set=line.name, **figures(line.scored(line.start, line.sound + line.defects)))


def marks(line: Parts) -> None:
    """The first defects that have masks are taught, and all others are scored."""
    taught = [row for row in line.defects if line.photos[row].mask.exists()][:_MARKED]
    defects = [row for row in line.defects if row not in taught]
    for stage, rows, is_marked in (("good only", [], False), ("unmarked", taught, False), ("marked", taught, True)):
        if taught:
            answers = line.answers(line.taught(rows, line.start, marked=is_marked), test := line.sound + defects)
            on_defects = line.judged(defects, answers[len(line.sound) :]).false_regions
            emit(set=line.name, taught=stage, **figures(line.judged(test, answers)), on_defective_parts=on_defects)


def teaching(line: Parts) -> None:
    """AUROC on the later half of the defects, as more of the earlier half are taught without marks."""
    half = len(line.defects) // 2
    counts = [count for count in (0, 1, 2, 4, 8, 16) if count < half] + [half]
    learners = (line.taught(line.defects[:count], line.start) for count in counts)
    curve = [round(line.scored(each, line.sound + line.defects[half:]).auroc or 0, 1) for each in learners]
    emit(set=line.name, taught=counts, auroc=curve, worst_against_start=min(curve) - curve[0])


def frames_gone_wrong(line: Parts) -> None:
    """The first good test images that pass, changed in each way."""
    passed = [
        row for row, each in zip(line.sound, line.answers(line.start, line.sound), strict=True) if not each.regions
    ]
    images = [Image.open(line.photos[row].path) for row in passed[:_FRAMES]]
    for how in frames.FAULTS | frames.LIGHTS:
        answers = line.start.predict([frames.changed(image, how) for image in images])
        emit(set=line.name, frame=how, answers=[each.regions[0].label if each.regions else "pass" for each in answers])


def overlays(line: Parts) -> None:
    """Writes NAME.png: twenty defective parts as judged from good parts alone, with their masks outlined in green."""
    rows, sheet = line.defects[-20:], Image.new("RGB", (5 * _SHEET_SIDE, 4 * _SHEET_SIDE))
    for at, (row, answer) in enumerate(zip(rows, line.answers(line.start, rows), strict=True)):
        photo, size = line.photos[row], (_SHEET_SIDE - 4, _SHEET_SIDE - 4)
        image = overlaid(Image.open(photo.path).convert("RGB").resize(size), answer, line.start.defect_threshold)
        if photo.mask.exists():
            inside = (
                Image.open(photo.mask)
                .convert("L")
                .resize(size, Image.Resampling.BOX)
                .point(lambda each: 255 * bool(each))
            )
            image.paste("lime", mask=ImageChops.subtract(inside.filter(ImageFilter.MaxFilter(3)), inside))
        sheet.paste(image, (at % 5 * _SHEET_SIDE, at // 5 * _SHEET_SIDE))
    sheet.save(f"{line.name}.png")


if __name__ == "__main__":
    studies = {each.__name__.split("_")[0]: each for each in (good, marks, teaching, frames_gone_wrong, overlays)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="+", choices=studies)
    arguments = parser.parse_args()
    for found in sorted(arguments.data.glob("*/train")):
        loaded = Parts(found.parent)
        for name in arguments.studies:
            studies[name](loaded)
