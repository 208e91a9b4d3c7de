"""Frames of 4 megapixels with painted defects of 12 pixels, and what a larger image_size costs.

python -m bench.inspection.large SURFACE SIZE...     Each frame is a mosaic of pieces from that folder's images.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from bench.common import emit
from streamalign import Learner, LearningConfig
from streamalign.encoder.hardware import tune_process
from streamalign.marks import Mark, located, region_figures

_SIDE, _PIECE, _DEFECT, _DEFECTS = 2000, 200, 12, 10
_GOOD, _TESTED = 20, 4


def frame(pieces: list[Path], seed: int, defects: int = 0) -> tuple[Image.Image, list[Mark]]:
    """Each piece is brought to one brightness. A defect is a dark or a bright dot."""
    random, image, marks = np.random.default_rng(seed), Image.new("L", (_SIDE, _SIDE)), []
    for top, left in _PIECE * np.array([*np.ndindex(2 * (_SIDE // _PIECE,))]):
        values = np.asarray(Image.open(pieces[random.integers(len(pieces))]).convert("L"), float)
        y, x = random.integers(np.subtract(values.shape, _PIECE - 1))
        values = values[y : y + _PIECE, x : x + _PIECE]
        values = np.rot90(values - values.mean() + 128, 2 * random.integers(2))
        image.paste(Image.fromarray(values.clip(0, 255).astype(np.uint8)), (int(left), int(top)))
    for number, corner in enumerate(random.integers(0, _SIDE - _DEFECT, (defects, 2))):
        ImageDraw.Draw(image).ellipse([*corner, *(corner + _DEFECT - 1)], (50, 206)[number % 2])
        marks.append(Mark.model_validate({"box": np.concatenate([corner, corner + _DEFECT]) / _SIDE}))
    return image, marks


def main(surface: Path, sizes: list[int], time_only: bool) -> None:
    tune_process()
    pieces = sorted(surface.iterdir())
    taught, others = pieces[: len(pieces) * 7 // 10], pieces[len(pieces) * 7 // 10 :]
    for size in sizes:
        learner, result = Learner(config=LearningConfig(good=("good",), image_size=size), device="cpu"), {}
        if not time_only:
            learner.learn([frame(taught, seed)[0] for seed in range(_GOOD)], ["good"] * _GOOD)
            assert learner.defect_threshold is not None  # which also solves the model
        tested = [frame(others, 100 + seed, _DEFECTS) for seed in range(1 if time_only else _TESTED)]
        learner.encode([tested[0][0]])  # the first call compiles
        start = time.process_time()
        if time_only:
            learner.encode([tested[0][0]])
        else:
            boxes = (
                [each.box for each in answer.regions or ()] for answer in learner.predict([each for each, _ in tested])
            )
            result = region_figures([located(marks, each) for (_, marks), each in zip(tested, boxes, strict=True)])
        emit(
            image_size=size,
            threads=torch.get_num_threads(),
            cpu_seconds=(time.process_time() - start) / len(tested),
            **result,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surface", type=Path)
    parser.add_argument("sizes", nargs="+", type=int)
    parser.add_argument("--time-only", action="store_true", help="of encoding one frame")
    main(**vars(parser.parse_args()))
