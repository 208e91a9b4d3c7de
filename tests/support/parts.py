"""Made-up parts: a woven surface that differs from part to part, with a dark spot or a bright line as its defect."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 168


def part(seed, defect=None, at=(0.5, 0.5), view=0, coarse=False):
    """Views of one part differ in exposure and noise. `coarse` is another product's look."""
    random = np.random.default_rng(seed)
    cells = 12 if coarse else 42
    weave = Image.fromarray(random.normal(128, 18, (cells, cells)).astype(np.uint8))
    image = weave.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    x, y = SIDE * at[0], SIDE * at[1]
    if defect == "spot":
        ImageDraw.Draw(image).ellipse([x - 7, y - 7, x + 7, y + 7], 30)
    if defect == "line":
        ImageDraw.Draw(image).line([x - 20, y - 8, x + 20, y + 8], 235, 2)
    noise = np.random.default_rng([seed, view]).normal(0, 1, (SIDE, SIDE))
    return (np.asarray(image) * (1 - 0.03 * view) + noise).clip(0, 255).astype(np.uint8)


def places(count, seed=0):
    return [tuple(place) for place in np.random.default_rng(seed).uniform(0.15, 0.85, (count, 2))]


def defective(kind, count, first=1000):
    return [part(first + row, kind, at) for row, at in enumerate(places(count, first))]
