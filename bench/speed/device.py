"""Checks a device against the CPU in fp32, and prints its speed beside the baselines, in process."""

import functools

import timm
import torch
import typer
from torch.nn import functional

from bench.common import emit
from bench.speed import workload
from bench.speed.baselines import bare_pass, research_recipe
from bench.speed.timing import machine, medians, rate, seconds
from streamalign import Bundle, LearningConfig
from streamalign.bundle import Prior, new_bundle
from streamalign.encoder.hardware import keep_freed_memory, pick_device
from streamalign.encoder.load import Encoder, EncoderSpec
from streamalign.model.engine import Engine
from streamalign.model.lane import Lane
from streamalign.model.learn import Learn

SHAPES = {
    "default": {"img_size": 168, "patch_size": 14, "embed_dim": 384, "num_heads": 6, "init_values": 1.0},
    "vit-b": {"img_size": 224},
}
BATCH = 64


def random_bundle(shape: str) -> Bundle:
    """Random weights run as fast as trained ones, and need no download."""
    torch.manual_seed(0)
    name, arguments, half = "vit_base_patch16_224", SHAPES[shape], (0.5, 0.5, 0.5)
    model = timm.create_model(name, num_classes=0, **arguments)
    spec = EncoderSpec(
        source=shape, architecture=name, arguments=arguments, image_size=arguments["img_size"], mean=half, std=half
    )
    identity = torch.eye(model.num_features)
    return new_bundle(Encoder(spec, model.state_dict()), Prior(0 * identity[0], identity, identity.clone()), {})


def agreement(engine: Engine, lane: Lane) -> dict[str, float]:
    """Both take one gradient step, and then answer with the adapted view."""
    config = engine.config.model_copy(update={"method": "streamalign", "step_size": 8})
    reference = Engine(engine.bundle, config.model_copy(update={"precision": "fp32"}), torch.device("cpu"))
    tested, pixels = Engine(engine.bundle, config, engine.backbone.device), workload.pixels(engine, 8)
    pixels[::2] //= 2  # two classes that even random weights tell apart

    def results(each: Engine, lane: Lane) -> tuple[torch.Tensor, float, torch.Tensor]:
        state, report = each.apply(each.start(), Learn(pixels, workload.labels(8, 2)))
        (best,) = lane.predict(pixels, [(each.predictor(each.solve(state)), slice(None), 2)])
        return (
            best["features"],
            report.loss,
            best["confidences"].gather(1, best["columns"].argsort(1)),
        )

    ours, theirs = results(tested, lane), results(reference, Lane(reference.backbone, 1))
    return {
        "least_cosine": float(functional.cosine_similarity(ours[0], theirs[0]).min()),
        "loss_error": abs(ours[1] / theirs[1] - 1),
        "confidence_error": float((ours[2] - theirs[2]).abs().max()),
    }


def speed(engine: Engine, lane: Lane, rounds: int, batches: int) -> dict[str, float]:
    state, pixels, device = workload.mature(engine), workload.pixels(engine, BATCH), engine.backbone.device
    predictor = engine.predictor(engine.solve(state))

    def learn() -> None:
        stream = (Learn(pixels, workload.labels(BATCH, 100, BATCH * at)) for at in range(batches))
        engine.solve(functools.reduce(lambda old, batch: engine.apply(old, batch, predictor)[0], stream, state))

    contestants = {
        "bare": bare_pass(engine.bundle.encoder, device, 2),
        "predict": lambda: rate(lambda: lane.predict(pixels, [(predictor, slice(None), 5)]), BATCH, 2),
        "learn": lambda: batches * BATCH / seconds(learn),
        "research": research_recipe(engine.bundle.encoder, device, BATCH),
    }
    return medians(contestants, rounds)


def main(device: str = "cuda", shapes: str = ",".join(SHAPES), rounds: int = 5, batches: int = 16) -> None:
    """16 batches hold one full audit. Exits with 1 if the device disagrees with the CPU."""
    keep_freed_memory()
    emit(**machine())
    for shape in shapes.split(","):
        engine = Engine(random_bundle(shape), LearningConfig(), pick_device(device))
        lane = Lane(engine.backbone, BATCH)
        emit(shape=shape, precision=engine.backbone.precision, **(errors := agreement(engine, lane)))
        if not (errors["least_cosine"] > 0.99 and errors["loss_error"] < 0.05 and errors["confidence_error"] < 0.05):
            raise SystemExit(f"{device} does not give the CPU's results")
        rates = speed(engine, lane, rounds, batches)
        emit(
            shape=shape,
            **rates,
            predict_to_bare=rates["predict"] / rates["bare"],
            learn_to_bare=rates["learn"] / rates["bare"],
            learn_to_research=rates["learn"] / rates["research"],
        )


if __name__ == "__main__":
    typer.run(main)
