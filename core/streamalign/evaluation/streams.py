"""Orders in which a labeled set can arrive. Each returns a permutation of the samples."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Indexes = NDArray[np.int64]

TASKS, DISJOINT_SHARE, BLURRY_SHARE = 5, 0.5, 0.1


def si_blurry(classes: Indexes, random: np.random.Generator) -> Indexes:
    """Moon et al., ICCV 2023: disjoint classes stay in one task, and a tenth of the others' samples stray."""
    names = random.permutation(np.unique(classes))
    disjoint, blurry = np.split(names, [round(DISJOINT_SHARE * len(names))])
    tasks = np.zeros(len(classes), dtype=np.int64)
    for half in (disjoint, blurry):
        cuts = np.sort(random.integers(0, len(half) + 1, TASKS - 1))
        for task, group in enumerate(np.split(half, cuts)):
            tasks[np.isin(classes, group)] = task
    loose = np.flatnonzero(np.isin(classes, blurry))
    strays = random.choice(loose, round(BLURRY_SHARE * len(loose)), replace=False)
    tasks[strays] = random.integers(0, TASKS, len(strays))
    return _shuffled_within(tasks, random)


def by_class(classes: Indexes, random: np.random.Generator) -> Indexes:
    return _shuffled_within(random.permutation(classes.max() + 1)[classes], random)


def shuffled(classes: Indexes, random: np.random.Generator) -> Indexes:
    return random.permutation(len(classes))


def _shuffled_within(groups: Indexes, random: np.random.Generator) -> Indexes:
    order = random.permutation(len(groups))
    return order[np.argsort(groups[order], kind="stable")]


ORDERS: dict[str, Callable[[Indexes, np.random.Generator], Indexes]] = {
    "si-blurry": si_blurry,
    "sorted": by_class,
    "shuffled": shuffled,
}
