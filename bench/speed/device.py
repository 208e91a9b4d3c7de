"""Checks a GPU, with random weights and no network: against the CPU, in a real server, and beside the baselines."""

import functools
import itertools
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
import typer
from torch.nn import functional

from bench.common import emit, require
from bench.speed import workload
from bench.speed.baselines import bare_pass
from bench.speed.changing import changes_under_load
from bench.speed.servers import BATCH, PHOTOS, fresh, learning_rate, litserve, ours, predict_for, require_graphs, teach
from bench.speed.timing import machine, medians, rate, seconds
from streamalign import Bundle, LearningConfig
from streamalign.adaptation import guard
from streamalign.encoder import graphs
from streamalign.encoder.hardware import has_native_bf16, pick_device, tune_process
from streamalign.encoder.run import Backbone
from streamalign.images import decode
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn
from streamalign.model.runner import Runner, batch_size, runner_for
from streamalign.model.scorer import Scores
from streamalign.model.solution import Solution
from streamalign_server.writer import overlap
from tests.support.processes import until

VARIANTS = [
    {"method": "memory"},
    *({"method": "streamalign", "adapter": adapter} for adapter in ("lora", "full", "dualprompt")),
    {"method": "guarded"},
    {"good": ("0",), "region": (0.1, 0.1, 0.9, 0.9)},
]
MIX = {"memory": 0.05, "adapted": 1.0, "neighbours": 0.5, "colour": 0.1}
TOLERANCES = {"fp32": 0.01, "bf16": 0.1}  # relative errors
PEERS = ["workers=6 servers=4 batch=32", "workers=10 servers=4 batch=16", "workers=10 servers=4 batch=32 fast-queue"]
_SENDERS = 8


def agreement(bundle: Bundle, device: torch.device) -> None:
    types, wrong = [*TOLERANCES] if device.type == "cpu" or has_native_bf16(device) else ["fp32"], []

    @functools.cache
    def runs_on(place: torch.device, precision: str, good: tuple[str, ...]) -> tuple[Backbone, Runner]:
        """Variants share them, as a server's models do."""
        backbone = Engine(bundle, LearningConfig(precision=precision, good=good), place).backbone
        return backbone, runner_for(backbone)

    for variant in VARIANTS:
        config = LearningConfig(step_size=8, audit_every=8, **variant)
        backbone, cpu_runner = runs_on(torch.device("cpu"), "fp32", config.good)
        cpu = Engine(bundle, config, backbone)
        expected = _scores(cpu, cpu_runner, _learned(cpu))
        for precision in types:
            backbone, runner = runs_on(device, precision, config.good)
            engine = Engine(bundle, config, backbone)
            found = _scores(engine, runner, solutions := _learned(engine))
            errors = _errors(found, expected, "features", "confidences")
            if config.good:
                # Rounding changes which patches the bank keeps, and so the scores' unit. Both must score with one bank.
                errors |= _errors(found, _scores(cpu, cpu_runner, solutions), "defect_score", "heatmap")
            emit(variant=variant, precision=precision, **errors)
            wrong += [
                f"{name} of {variant} in {precision}" for name in errors if not errors[name] <= TOLERANCES[precision]
            ]
    require(not wrong, f"{device} does not give the CPU's {'; '.join(wrong)}")
    require(not graphs.failures, "\n".join(graphs.failures))


def _learned(engine: Engine) -> list[Solution]:
    """It learns twice, so that its second weights go through the graphs that its first were captured with."""
    pixels, labels = _pictures(engine.backbone.image_size, bool(engine.config.good)), [*"0102"] * 16
    state, solutions = engine.start(), []
    for rows in (slice(0, 48), slice(48, 56)):
        with mock.patch.object(guard, "fit_mix", return_value=MIX):
            state, _ = engine.apply(state, Learn(pixels[rows], labels[rows]))
        solutions.append(engine.solve(state))
    return solutions


def _scores(engine: Engine, runner: Runner, solutions: list[Solution]) -> list[Scores]:
    pixels, found = _pictures(engine.backbone.image_size, bool(engine.config.good)), []
    for predictor in map(engine.predictor, solutions):
        asks = [(predictor, slice(None), len(predictor.labels))]  # every class, or two rankings might list others
        runner.start([pixels[56:]], asks)()
        graphs.await_captures()
        found += runner.start([pixels[56:]], asks)()
    return [each | {"confidences": each["confidences"].gather(1, each["columns"].argsort(1))} for each in found]


@functools.cache
def _pictures(size: int, are_parts: bool) -> torch.Tensor:
    """Of the classes 0, 1, 0 and 2 in turn."""
    pixels = torch.stack([torch.from_numpy(decode(photo, size)) for photo in PHOTOS])
    if not are_parts:
        pixels[1::4] //= 2  # a class that even random weights tell apart
        pixels[3::4] = pixels[3::4] // 8 * 7  # and one that they are unsure of
        return pixels
    # A defect needs a place. If a whole frame differs evenly, rounding picks the patches that the heat map marks.
    stripes, side = (255 * (torch.arange(size) // 4 % 2)).byte(), size // 7
    for row in range(1, len(pixels), 2):
        top, left = side * (1 + row % 5), side * (1 + row % 3)
        pixels[row, top : top + side, left : left + side] = stripes[:side].view((-1, 1) if row % 4 == 1 else (-1, 1, 1))
    return pixels


def _errors(found: list[Scores], expected: list[Scores], *names: str) -> dict[str, float]:
    def error(name: str, ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
        if name == "features":
            return 1 - functional.cosine_similarity(ours, theirs).min()
        relative: torch.Tensor = (ours - theirs).norm() / theirs.norm()
        return relative

    pairs = [*zip(found, expected, strict=True)]
    return {
        name: float(torch.stack([error(name, ours[name], theirs[name]) for ours, theirs in pairs]).max())
        for name in names
    }


def in_process(engine: Engine, rounds: int, batches: int) -> None:
    """Every 16 batches hold a full audit. Each batch of predictions starts before the last one's are read."""
    state, runner, size = workload.mature(engine), runner_for(engine.backbone), batch_size(engine.backbone)
    predictor, pixels = engine.predictor(engine.solve(state)), workload.pixels(engine, size)
    stream = [
        Learn(torch.stack([torch.from_numpy(decode(each, engine.backbone.image_size)) for each in photos]), labels)
        for photos, labels in fresh(batches)
    ]

    def predict() -> None:
        started = (runner.start([pixels], [(predictor, slice(None), 5)]) for _ in range(17))
        for earlier, _ in itertools.pairwise(started):
            predictor.answers(earlier()[0])

    def learn() -> None:
        with overlap.audits(overlap.pays(engine)):
            engine.solve(functools.reduce(lambda old, batch: engine.apply(old, batch, predictor)[0], stream, state))

    contestants: dict[str, Callable[[], float]] = {
        "bare": bare_pass(engine.bundle.encoder, engine.backbone.device, 1),
        "predict": lambda: rate(predict, 17 * size, 1),
        "learn": lambda: batches * BATCH / seconds(learn),
    }
    predict()
    learn()
    graphs.await_captures()
    rates = medians(contestants, rounds)
    emit(**rates, predict_to_bare=rates["predict"] / rates["bare"], learn_to_bare=rates["learn"] / rates["bare"])
    require(not graphs.failures, "\n".join(graphs.failures))


def over_http(engine: Engine, shape: str, peers: list[str], rounds: int, batches: int, clients: int) -> None:
    with ours(engine) as server:
        server.client.wait(teach(server, fresh(8)))
        before = server.client.predict(PHOTOS[:8]).predictions
        server.kill()
        after = server.start().client.predict(PHOTOS[:8]).predictions
        error = max(abs(old.confidence - new.confidence) for old, new in zip(before, after, strict=True))
        emit(replayed_to=server.client.model().version, confidence_error=error)
        require(server.client.model().version == 8 and error < 0.01, "the replay after kill -9 gives another model")

        predict_for(server.port, clients, 2)
        loads = [predict_for(server.port, clients, 3) for _ in range(rounds)]
        best = sorted(loads, key=lambda each: each.rate)[rounds // 2]
        idle = predict_for(server.port, 1, 3)
        emit(
            predicted_a_second=best.rate,
            p99_ms=best.milliseconds(99),
            one_client_ms=idle.milliseconds(50),
            one_client_p99_ms=idle.milliseconds(99),
        )
        emit(learned_a_second=learning_rate(server, batches, _SENDERS))
        with ThreadPoolExecutor() as pool:
            version, learning = server.client.model().version, pool.submit(learning_rate, server, batches, _SENDERS)
            until(lambda: learning.done() or server.client.model().version > version, 600)
            busy = predict_for(server.port, 1, 1)
        emit(
            learned_a_second=learning.result(),
            one_client_ms=busy.milliseconds(50),
            one_client_p99_ms=busy.milliseconds(99),
        )
        require(not server.client.updates("failed"), server.output)
        require_graphs(server)
    for peer in peers:
        with litserve("tuned", f"device={engine.backbone.device.type}", f"shape={shape}", *peer.split()) as load:
            load(clients, 2)
            median = sorted((load(clients, 3) for _ in range(rounds)), key=lambda each: each.rate)[rounds // 2]
        emit(
            litserve=peer,
            predicted_a_second=median.rate,
            p99_ms=median.milliseconds(99),
            ours_to_this=best.rate / median.rate,
        )


def main(
    device: str = "cuda",
    shape: str = "vit-b",
    small_shape: str = "default",
    parts: str = "agreement,changes,process,http",
    rounds: int = 3,
    batches: int = 64,
    clients: int = 384,
    peer: list[str] = PEERS,
) -> None:
    """Exits with 1 if the GPU disagrees with the CPU, a graph capture falls back, or the server loses anything.

    A part that fails stops no other. `small_shape` is for what also runs on the CPU, and for the second bundle.
    """
    tune_process()
    emit(**machine(), shape=shape)
    place, small, failed = pick_device(device), workload.random_bundle(small_shape), []
    engine = functools.cache(lambda: Engine(workload.random_bundle(shape), LearningConfig(rest_after=0), place))
    checks: dict[str, Callable[[], None]] = {
        "agreement": lambda: agreement(small, place),
        "changes": lambda: changes_under_load(engine().bundle, workload.random_bundle(small_shape, 1), device),
        "process": lambda: in_process(engine(), rounds, batches),
        "http": lambda: over_http(engine(), shape, [each for each in peer if each], rounds, batches, clients),
    }
    require(checks.keys() >= {*parts.split(",")}, f"the parts are {', '.join(checks)}")
    for name in parts.split(","):
        graphs.failures.clear()
        try:
            checks[name]()
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
        emit(part=name, passed=name not in failed)
    require(not failed, f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    typer.run(main)
