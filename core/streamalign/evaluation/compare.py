"""How well an engine would tell a model's classes apart, judged as the guard judges: on scenes that were left out."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from streamalign.config import LearningConfig
from streamalign.encoder.encoded import Encoded
from streamalign.errors import RefusedError
from streamalign.memory.copies import Likeness
from streamalign.memory.sources import Source
from streamalign.model.engine import Engine
from streamalign.model.learn import page_of

FEWEST_IMAGES = 20
_EACH = 6  # images of a class; with too many classes for that, some stand for all
_Z = 1.96


def some_of(sources: Iterable[Source], count: int) -> list[Source]:
    """Up to `count`, evenly from the classes that have two or more, in the order in which they came."""
    shuffled, members = [*sources], dict[int, list[Source]]()
    random.Random(0).shuffle(shuffled)
    for each in shuffled:
        members.setdefault(each.class_id, []).append(each)
    classes = [each for each in members.values() if len(each) > 1][: max(count // _EACH, 2)]
    turns = sorted(((turn, each) for rows in classes for turn, each in enumerate(rows)), key=lambda pair: pair[0])
    if len(classes) < 2 or len(turns) < FEWEST_IMAGES:
        raise RefusedError(
            f"a comparison needs {FEWEST_IMAGES} kept images, in two or more classes that have two or more; this model "
            f"has {len(turns)} in {len(classes)}. Teach it more first"
        )
    return sorted((each for _, each in turns[:count]), key=lambda each: each.version)


def config_for(config: LearningConfig, image_size: int | None) -> LearningConfig:
    return config.model_copy(update={"method": "guarded", "near_copies": True, "image_size": image_size})


class Judge:
    """The first engine finds the scenes for all. Each would find others, and so be judged on other images."""

    _scenes: Likeness | None = None

    def accuracy(self, engine: Engine, encoded: Encoded, class_ids: Sequence[int]) -> tuple[float, float]:
        """Of the mix with no adapter and no names, and the half width of its 95% interval."""
        state, config, ids = engine.start(), engine.config, torch.tensor(class_ids).unique(return_inverse=True)[1]
        rows = [(1, id_, str(row), "", 0.0) for row, id_ in enumerate(ids.tolist())]
        page = page_of(rows, range(len(rows)), encoded, config)
        if not (self._scenes and torch.equal(self._scenes.class_ids, ids)):
            self._scenes = Likeness(page.features, page.colours, ids, engine.bundle.prior.spread)
        ledger = state.ledger.added(page, config.class_cap, len(rows))
        if not (audit := engine.method.revise(replace(state, ledger=ledger), self._scenes).audit):
            raise RefusedError("each class's images are near-copies of one scene, so none can test the others")
        share = (audit.mix_accuracy * audit.samples + 2) / (audit.samples + 4)  # Agresti and Coull
        return audit.mix_accuracy, _Z * math.sqrt(share * (1 - share) / (audit.samples + 4))
