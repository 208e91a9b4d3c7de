"""What the speed benchmarks run on. Speed does not depend on what the pictures show, so they are made up."""

import functools
import io
from dataclasses import replace
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image

from bench.common import frozen
from streamalign.adaptation import guard
from streamalign.adaptation.records import Sample
from streamalign.bundle import Bundle, Prior, new_bundle
from streamalign.encoder.colours import COLOURS
from streamalign.encoder.load import Encoder, EncoderSpec
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.state import State

SHAPES = {
    "tiny": {"img_size": 168, "patch_size": 56, "embed_dim": 384, "num_heads": 6, "depth": 3},
    "default": {"img_size": 168, "patch_size": 14, "embed_dim": 384, "num_heads": 6, "init_values": 1.0},
    "vit-b": {"img_size": 224},
}


def random_bundle(shape: str, seed: int = 0) -> Bundle:
    """Random weights run as fast as trained ones, and need no download."""
    torch.manual_seed(seed)
    name, arguments, half = "vit_base_patch16_224", SHAPES[shape], (0.5, 0.5, 0.5)
    model = timm.create_model(name, num_classes=0, **arguments)
    spec = EncoderSpec(
        source=shape, architecture=name, arguments=arguments, image_size=arguments["img_size"], mean=half, std=half
    )
    identity = torch.eye(model.num_features)
    return new_bundle(Encoder(spec, model.state_dict()), Prior(0 * identity[0], identity, identity.clone()), {})


def photo(seed: int, size: tuple[int, int] = (640, 480), levels: tuple[int, int] = (0, 255)) -> bytes:
    """A JPEG with the bulk of a real one: about 80 kB at 640×480. Only `levels` of its brightness are used."""
    canvas, file = _canvas(), io.BytesIO()
    left, top = np.random.default_rng(seed).integers(np.subtract(canvas.size, size)).tolist()
    cut = canvas.crop((left, top, left + size[0], top + size[1]))
    cut.point([*np.linspace(*levels, 256, dtype=int).tolist()] * 3).save(file, "JPEG", quality=88)
    return file.getvalue()


@functools.cache
def _canvas() -> Image.Image:
    """Blobs and grain, from which thousands of different photos are quick to cut."""
    random, side = np.random.default_rng(0), 3200
    blobs = Image.fromarray(random.integers(32, 224, (80, 80, 3), np.uint8)).resize(
        (side, side), Image.Resampling.BICUBIC
    )
    grain = (6 * random.standard_normal((side, side, 1), np.float32)).astype(np.int16)
    return Image.fromarray((np.asarray(blobs) + grain).clip(0, 255).astype(np.uint8))


def pixels(engine: Engine, count: int) -> torch.Tensor:
    return engine.backbone.blank(count).random_(256, generator=torch.Generator().manual_seed(count))


def labels(count: int, classes: int, start: int = 0) -> list[str]:
    return [str((start + row) % classes) for row in range(count)]


def mature(engine: Engine, classes: int = 100) -> State:
    """A model at its slowest: a full retract window and, if guarded, a full held-out set and every view on."""
    config, prior = engine.config, engine.bundle.prior
    memory = Engine(engine.bundle, config.model_copy(update={"method": "memory"}), engine.backbone)
    count = max(config.retract_window, guard.HOLD_EVERY * classes)
    noise = torch.randn(count, len(prior.mean), generator=torch.Generator().manual_seed(0))
    state, features = engine.start(), prior.mean + noise * prior.within.diagonal().sqrt()
    colours = torch.rand(count, COLOURS, generator=torch.Generator().manual_seed(1)).half()
    for rows in torch.arange(count).split(1000):
        part = replace(frozen(features[rows]), colours=colours[rows])
        state, _ = memory.apply(state, Learn(part, labels(len(part), classes, state.serial)))
    if config.method == "memory":
        return state
    encoded = engine.encode(pixels(engine, 8))
    held = (
        Sample(row, row % classes, 0, encoded.hidden[row % 8].clone(), features[row].clone(), colours[row].clone())
        for row in range(config.held_out)
    )
    state = replace(state, held_out=tuple(held))
    with mock.patch.object(
        guard, "fit_mix", return_value={"memory": 0.1, "adapted": 0.5, "neighbours": 0.5, "colour": 0.1}
    ):
        return engine.method.revise(state)
