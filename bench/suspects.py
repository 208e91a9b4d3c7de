"""How many wrong labels the suspects hold, and how fast they come.

python -m bench.suspects quality cifar100-10k [--half first|second] [--seeds 1,2,3]
python -m bench.suspects speed
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from bench import common
from streamalign.memory.catalogue import Catalogue
from streamalign.model.engine import Engine
from streamalign.model.learn import Learn

Batches = list[tuple[np.ndarray, np.ndarray]]  # each has its rows, and the labels that they are taught under
Stream = Callable[[np.ndarray, np.random.Generator], Batches]


def cut(rows: np.ndarray, labels: np.ndarray) -> Batches:
    return [(rows[start : start + 64], labels[rows[start : start + 64]]) for start in range(0, len(rows), 64)]


def swapped(share: float, by_class: bool = False) -> Stream:
    """Labels swapped for any other, from the first batch on."""

    def stream(truth: np.ndarray, random: np.random.Generator) -> Batches:
        classes, labels, order = truth.max() + 1, truth.copy(), random.permutation(len(truth))
        wrong = random.choice(len(truth), round(share * len(truth)), replace=False)
        labels[wrong] = (truth[wrong] + random.integers(1, classes, len(wrong))) % classes
        return cut(order[labels[order].argsort(kind="stable")] if by_class else order, labels)

    return stream


def mistaken(classes: int, right: int, wrong: int, mistakes: int = 1) -> Stream:
    """After `right` images of each class, whole batches of one class under the label of another."""

    def stream(truth: np.ndarray, random: np.random.Generator) -> Batches:
        members = [random.permutation(np.flatnonzero(truth == each)) for each in random.permutation(truth.max() + 1)]
        batches = cut(random.permutation(np.concatenate([rows[:right] for rows in members[:classes]])), truth)
        pairs = zip(members[:mistakes], members[mistakes:], strict=False)
        return batches + [(source[right:][:wrong], np.full(wrong, truth[target[0]])) for source, target in pairs]

    return stream


def shuffled_in(stream: Stream) -> Stream:
    def mixed(truth: np.ndarray, random: np.random.Generator) -> Batches:
        rows, given = map(np.concatenate, zip(*stream(truth, random), strict=True))
        labels = truth.copy()
        labels[rows] = given
        return cut(random.permutation(rows), labels)

    return mixed


STREAMS: dict[str, tuple[Stream, int]] = {  # with the number of draws for each seed
    "10% swapped": (swapped(0.1), 1),
    "10% swapped, taught class by class": (swapped(0.1, by_class=True), 1),
    "none swapped": (swapped(0), 1),
    "none swapped, taught class by class": (swapped(0, by_class=True), 1),
    "50 classes of 40, and 5 wrong batches of 60": (mistaken(50, 40, 60, mistakes=5), 2),
    "10 classes of 30, and a wrong batch of 30": (mistaken(10, 30, 30), 5),
    "10 classes of 30, with 15 wrong shuffled in": (shuffled_in(mistaken(10, 30, 15)), 5),
    "10 classes of 30, with 30 wrong shuffled in": (shuffled_in(mistaken(10, 30, 30)), 5),
    "3 classes of 12, and a wrong batch of 12": (mistaken(3, 12, 12), 5),
    "2 classes of 10, and a wrong batch of 40": (mistaken(2, 10, 40), 5),
}


def catalogue_of(engine: Engine, features: torch.Tensor, batches: Batches) -> Catalogue:
    state = engine.start()
    for rows, labels in batches:
        state, _ = engine.apply(state, Learn(common.frozen(features[rows]), [*map(str, labels)], [*map(str, rows)]))
    return engine.solve(state).catalogue


def quality(engine: Engine, features: torch.Tensor, truth: np.ndarray, seeds: list[int]) -> Iterator[dict[str, object]]:
    for name, (stream, draws) in STREAMS.items():
        wrong = listed = found = mended = 0
        for random in (np.random.default_rng([seed, draw]) for seed in seeds for draw in range(draws)):
            batches = stream(truth, random)
            doubts, total = catalogue_of(engine, features, batches).select(None, None, True, slice(None))
            wrong, listed = wrong + sum(int((truth[rows] != labels).sum()) for rows, labels in batches), listed + total
            found += sum(each.label != str(truth[int(each.id)]) for each in doubts)
            mended += sum(each.suggestion == str(truth[int(each.id)]) for each in doubts)
        shares = (
            {"held": found / wrong, "precision": found / max(listed, 1), "suggested_right": mended / max(found, 1)}
            if wrong
            else {}
        )
        yield {"stream": name, "wrong": wrong, "listed": listed, **shares}


def speed(engine: Engine, samples: int = 20_000, classes: int = 1000) -> dict[str, object]:
    """Features drawn from the bundle's prior, with a tenth of the labels swapped and one wrong batch."""
    random, prior = np.random.default_rng(0), engine.bundle.prior

    def draw(covariance: torch.Tensor, count: int) -> np.ndarray:
        return random.multivariate_normal(
            np.zeros(len(covariance)), covariance.double().numpy(), count, check_valid="ignore"
        )

    truth = np.concatenate([np.arange(samples - 20) % classes, np.zeros(20, dtype=int)])
    features = torch.tensor(draw(prior.between, classes)[truth] + draw(prior.within, samples)).float()
    batches = [*swapped(0.1)(truth[:-20], random), (np.arange(samples - 20, samples), np.ones(20, dtype=int))]
    catalogue, seconds = catalogue_of(engine, features, batches), []
    for _ in range(5):
        vars(catalogue).pop("_suspects", None)
        started = time.perf_counter()
        total = catalogue.select(None, None, True, slice(100))[1]
        seconds.append(time.perf_counter() - started)
    return {
        "samples": samples,
        "classes": classes,
        "listed": total,
        "median_seconds": float(np.median(seconds)),
        "threads": torch.get_num_threads(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--half", choices=["first", "second"], help="of the classes; the method was made on the first")
    parser.add_argument("--seeds", default="1,2,3")
    options, engine = parser.parse_args(), common.engine_for(method="memory")
    if options.what == "speed":
        return common.emit(**speed(engine))
    train, _ = common.load(options.data, engine)
    names = sorted(set(train.labels))
    train = common.select(train, {"first": names[::2], "second": names[1::2], None: names}[options.half])
    truth, seeds = np.unique(train.labels, return_inverse=True)[1], [*map(int, options.seeds.split(","))]
    for figures in quality(engine, common.features_of(train), truth, seeds):
        common.emit(**figures)
    return None


if __name__ == "__main__":
    main()
