"""Defects painted on grey images, for cases that the tiles do not have."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

KINDS = ("stain", "scratch", "smear")


def painted(image: Image.Image, kind: str, seed: int) -> Image.Image:
    """The image with one defect. Stains and smears cover 3% to 30% of it."""
    random, side = np.random.default_rng(seed), min(image.size)
    mask, centre = Image.new("L", image.size), random.uniform(0.25, 0.75, 2) * image.size
    if kind == "scratch":
        angles = random.uniform(0, np.pi) + random.normal(0, 0.2, 6).cumsum()
        path = (side * random.uniform(0.05, 0.12) * np.stack([np.cos(angles), np.sin(angles)], 1)).cumsum(0)
        ImageDraw.Draw(mask).line([tuple(point) for point in path - path.mean(0) + centre], 255, 2)
    else:
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        radii = side * random.uniform(0.1, 0.3) * random.uniform(0.7, 1.3, (12, 1))
        outline = centre + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
        ImageDraw.Draw(mask).polygon([tuple(point) for point in outline], 255)
    if kind == "smear":
        changed = image.filter(ImageFilter.GaussianBlur(random.uniform(0.8, 2)))
    else:
        step = random.uniform(15, 45) * (-1 if kind == "stain" else 1)
        changed = Image.fromarray((np.asarray(image) + step).clip(0, 255).astype(np.uint8))
    return Image.composite(changed, image, mask.filter(ImageFilter.GaussianBlur(0.7 if kind == "scratch" else 4)))
