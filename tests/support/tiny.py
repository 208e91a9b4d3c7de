"""A tiny real ViT with seeded random weights, and images that it can tell apart."""

import io
import itertools
from dataclasses import replace

import numpy as np
import timm
import torch
from PIL import Image

from streamalign.encoder.text import TEXT_SOURCE
from streamalign_prep import PrepConfig, prepare

SIZE = 32
COLOURS = sorted(itertools.product((-1, 0, 1), repeat=3), key=lambda colour: colour.count(0))[:-1]
# Small steps and windows, so that short streams reach every part of a learner.
LEARNING = {"adapt_blocks": 2, "step_size": 8, "audit_every": 64, "held_out": 48, "lora_rank": 4, "precision": "fp32"}


def pixels(kind, seed, noise=25):
    """Each kind is a colour with a fixed pattern of four squares, under noise of its own."""
    pattern = (
        128 + 80 * np.array(COLOURS[kind % len(COLOURS)]) + np.random.default_rng(kind).integers(-25, 26, (2, 2, 3))
    )
    random = np.random.default_rng([kind, seed])
    squares = pattern + random.normal(0, noise / 3, pattern.shape)
    image = np.kron(squares, np.ones((SIZE // 2, SIZE // 2, 1))) + random.normal(0, noise, (SIZE, SIZE, 3))
    return image.clip(0, 255).astype(np.uint8)


def encoded(array, form="PNG", **options):
    file = io.BytesIO()
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(file, form, **options)
    return file.getvalue()


def png(kind, seed=0, noise=25):
    return encoded(pixels(kind, seed, noise))


def batch(number, kinds=range(4), size=16, noise=25):
    """Images and labels of the `number`-th batch of a stream."""
    chosen = [kinds[row % len(kinds)] for row in range(size)]
    return [png(kind, number * 1000 + row, noise) for row, kind in enumerate(chosen)], [f"k{kind}" for kind in chosen]


def write_classes(folder, kinds=range(4), count=10, first=0):
    for kind in kinds:
        (folder / f"k{kind}").mkdir(parents=True, exist_ok=True)
        for seed in range(first, first + count):
            (folder / f"k{kind}" / f"{seed}.png").write_bytes(png(kind, seed))
    return folder


def write_backbone(folder, architecture="test_vit", **arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments)
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return folder


def write_bundle(folder, architecture="test_vit", **arguments):
    """Writes a backbone, unlabeled images and their bundle under `folder`, and returns the bundle's path."""
    backbone = write_backbone(folder / "backbone", architecture, **arguments)
    images = sorted(write_classes(folder / "images", range(100, 130), 6).rglob("*.png"))
    config = PrepConfig(backbone=str(backbone), image_size=SIZE, meta_epochs=0, clusters=30, views=0)
    prepare(images, folder / "bundle", config, device="cpu")
    return folder / "bundle"


def reading_text(bundle):
    """The same bundle, passed off as one with a text tower."""
    spec = bundle.manifest.encoder.model_copy(update={"source": TEXT_SOURCE})
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"encoder": spec, "id": "0" * 16}))
