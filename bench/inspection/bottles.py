"""Painted bottles of three flavours, whose defects are made of nothing but what good bottles also show.

python -m bench.inspection.bottles
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from bench.common import emit
from streamalign import Learner, LearningConfig
from streamalign.encoder.hardware import tune_process

KINDS = ("fill", "no label", "label moved", "wrong flavour", "two labels")
_GOOD, _TESTED = 45, 9
_JUICES = ((235, 225, 190), (240, 160, 40), (150, 30, 45))


def bottle(seed: int, kind: str = "good") -> Image.Image:
    random, image = np.random.default_rng(seed), Image.new("RGB", (300, 600), (25, 25, 30))
    draw, flavour = ImageDraw.Draw(image), seed % len(_JUICES)
    level = random.uniform(150, 175) + (random.choice((-55, 60)) if kind == "fill" else 0)
    draw.rounded_rectangle((70, 80, 230, 560), 30, (70, 75, 80), (150, 155, 160), 3)
    draw.rectangle((74, level, 226, 545), _JUICES[(flavour + (kind == "wrong flavour")) % len(_JUICES)])
    draw.rectangle((120, 30, 180, 80), (200, 200, 205))
    tops = {"no label": [], "label moved": [350], "two labels": [280, 375]}.get(kind, [280])
    for top in tops:
        x, y = np.add((105, top), random.normal(0, 3, 2))
        draw.rectangle((x, y, x + 90, y + 85), "white")
        draw.regular_polygon((x + 45, y + 45, 30), (3, 5, 24)[flavour], fill=("gold", "orange", "darkred")[flavour])
    draw.rectangle((100, 480, 200, 520), "white")
    draw.text((110 + random.normal(0, 2), 488), "100% juice", "black", font_size=17)
    moved = image.rotate(random.normal(0, 0.7), Image.Resampling.BICUBIC, translate=tuple(random.normal(0, 4, 2)))
    values = np.asarray(moved.filter(ImageFilter.GaussianBlur(0.8))) * random.uniform(0.9, 1.05)
    return Image.fromarray((values + random.normal(0, 3, values.shape)).clip(0, 255).astype(np.uint8))


def main() -> None:
    tune_process()
    learner = Learner(config=LearningConfig(good=("good",)))
    learner.learn([*map(bottle, range(_GOOD))], ["good"] * _GOOD)
    for kind in ("good", *KINDS):
        answers = learner.predict([bottle(1000 + seed, kind) for seed in range(_TESTED)])
        emit(kind=kind, rejected=sum(each.verdict == "reject" for each in answers), of=_TESTED)


if __name__ == "__main__":
    main()
