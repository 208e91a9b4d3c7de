"""The processor time that each named bundle takes for an image: python -m bench.encoders"""

import time

import numpy as np
import torch

from bench.common import emit
from streamalign import Bundle, Learner
from streamalign.encoder.hardware import tune_process

_IMAGES = 48


def main() -> None:
    torch.set_num_threads(1)
    tune_process()
    images = list(np.random.default_rng(0).integers(256, size=(_IMAGES, 168, 168, 3), dtype=np.uint8))
    for name in ("small", "base", "siglip"):
        learner = Learner(Bundle.load(name), device="cpu")
        learner.encode(images[:8])
        start = time.process_time()
        learner.encode(images)
        milliseconds = 1000 * (time.process_time() - start) / _IMAGES
        emit(bundle=name, ms=milliseconds)


if __name__ == "__main__":
    main()
