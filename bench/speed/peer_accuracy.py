"""The OpenVINO peer's accuracy on the grocery photos: its int8 features, under logistic regression trained offline."""

from pathlib import Path

import numpy as np
import torch
import typer

from bench.common import emit, frozen
from bench.photos import Photos, listed, probe
from bench.speed.litserve_peer import quantized
from streamalign import Bundle
from streamalign.images import decode

_CALIBRATED_ON, _BATCH = 64, 8


def main(data: Path) -> None:
    encoder = Bundle.default().encoder
    mean, std = (255 * torch.tensor(each) for each in (encoder.spec.mean, encoder.spec.std))

    def images(items: list[tuple[Path, str]]) -> torch.Tensor:
        pixels = np.stack([decode(path, encoder.spec.image_size) for path, _ in items])
        return ((torch.from_numpy(pixels) - mean) / std).permute(0, 3, 1, 2)

    def encoded(items: list[tuple[Path, str]]) -> Photos:
        features = [model(images(items[at : at + _BATCH])) for at in range(0, len(items), _BATCH)]
        return Photos(frozen(torch.cat(features)), np.array([label for _, label in items]))

    train, test = listed(data, "train"), listed(data, "test")
    model = quantized(encoder.build(), images(train[:: len(train) // _CALIBRATED_ON]))
    emit(accuracy=probe(encoded(train), encoded(test)))


if __name__ == "__main__":
    typer.run(main)
