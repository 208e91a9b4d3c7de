"""Writes Fashion-6k: the first 600 training and 150 test images of each Fashion-MNIST class."""

import gzip
from pathlib import Path

import numpy as np
import typer
from PIL import Image

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]


def main(out: Path, source: Path = Path("/usr/share/datasets/fashion-mnist")) -> None:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=header)

    for split, prefix, count in (("train", "train", 600), ("test", "t10k", 150)):
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(f"{prefix}-labels-idx1-ubyte.gz", 8)
        for number, name in enumerate(CLASSES):
            (out / split / name).mkdir(parents=True, exist_ok=True)
            for index in np.flatnonzero(labels == number)[:count]:
                Image.fromarray(images[index]).save(out / split / name / f"{index:05}.png")


if __name__ == "__main__":
    typer.run(main)
