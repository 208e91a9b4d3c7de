"""Images as the model's decoder sees them, in their own proportions, with heat maps laid over them."""

import contextlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from streamalign import images
from streamalign_client import Prediction

_OVERLAY_SIDE, _OUTLINE = 768, (0, 170, 255)
_WARM, _HOT, _OPACITY = np.array([255, 214, 0]), np.array([230, 20, 20]), 0.55
_LONGEST_STEM = 60  # characters, which fit in a file name's 255 bytes


def picture(
    content: bytes, longest: int, white_level: images.WhiteLevel, crop: images.Region | None = None
) -> Image.Image:
    """Shrunk or enlarged to `longest`."""
    return ImageOps.contain(
        images.picture(content, white_level=white_level, crop=crop, longest=longest), (longest, longest)
    )


def overlaid(image: Image.Image, answer: Prediction, threshold: float | None) -> Image.Image:
    """The colour starts halfway from the usual patch to the peak, or on a part that passed, to the threshold."""
    cells, passed = np.array(answer.heatmap, dtype=np.float32), answer.verdict == "pass"
    top = float(cells.max()) if threshold is None or not passed else max(float(cells.max()), threshold)
    bottom = (min(float(np.median(cells)), top - 1) + top) / 2
    smooth = np.array(Image.fromarray(cells).resize(image.size, Image.Resampling.BICUBIC))
    heat = ((smooth - bottom) / (top - bottom)).clip(0, 1)[..., None]
    colour = _WARM if passed else _WARM + (_HOT - _WARM) * heat
    cover = _OPACITY * (heat if passed else (2 * heat).clip(0, 1))
    image = Image.fromarray((np.array(image) * (1 - cover) + colour * cover).round().astype(np.uint8))
    for region in answer.regions or ():
        ImageDraw.Draw(image).rectangle((np.array(region.box) * (2 * image.size)).tolist(), outline=_OUTLINE, width=2)
    return image


class Overlays:
    """Writes NAME-heatmap.png for each image, numbered where that name is taken."""

    def __init__(self, folder: Path, threshold: float | None, white_level: images.WhiteLevel) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._threshold, self._white_level = folder, threshold, white_level
        self._numbers: dict[str, int] = {}
        self.count = 0

    def write(self, name: str, content: bytes, answer: Prediction) -> Path:
        image = overlaid(picture(content, _OVERLAY_SIDE, self._white_level), answer, self._threshold)
        stem = Path(name).stem[-_LONGEST_STEM:]
        while True:
            number = self._numbers[stem.casefold()] = self._numbers.get(stem.casefold(), 0) + 1
            path = self._folder / f"{stem}-heatmap{f'-{number}' if number > 1 else ''}.png"
            with contextlib.suppress(FileExistsError), path.open("xb") as file:
                image.save(file, "PNG", compress_level=1)
                self.count += 1
                return path
