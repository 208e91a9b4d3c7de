"""Changes to old samples. A kept image gives its features again, so the sample can be taken back or marked."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.images import Framing
from streamalign.inspection.gallery import GalleryImage, trimmed
from streamalign.memory.ledger import Ledger
from streamalign.memory.sources import KeptImage
from streamalign.model.changes import Change
from streamalign.model.engine import Engine
from streamalign.model.learn import page_of
from streamalign.model.predictor import Predictor
from streamalign.model.report import Report
from streamalign.model.state import State

Read = Callable[[Sequence[KeptImage], Framing], list[Tensor | None]]  # None for an image that has gone
_NO_SERIAL = -1  # a change finds kept images by their rows' serials, so no recalled row may have this one


def apply_recalling(
    engine: Engine, state: State, change: Change, read: Read | None, before: Predictor | None = None
) -> tuple[State, Report, bool]:
    """`Engine.apply`, and whether it needed any image."""
    new, report, has_read = _applied(engine, state, change, read, before)
    if not read or new.marks is state.marks:
        return new, report, has_read
    marked = new.marks.by_key.items() - state.marks.by_key.items()
    absent, good = {key for key, _ in marked} - new.gallery_keys, new.classes.good(engine.config.good)
    old = [each for each in new.sources.find(sorted(absent)).values() if each.class_id not in good]
    for source, pixels in zip(old, read([each.image for each in old], engine.framing), strict=True):
        if pixels is not None:  # it had left the gallery, and its marks bring it back
            encoded = engine.encode([pixels])
            image = GalleryImage.of(_NO_SERIAL, source.class_id, source.key, encoded.features[0], encoded.grids[0])
            new, has_read = replace(new, gallery=trimmed((image, *new.gallery), good, new.marks.by_key)), True
    return new, report, has_read


def _applied(
    engine: Engine, state: State, change: Change, read: Read | None, before: Predictor | None
) -> tuple[State, Report, bool]:
    keys = change.takes_back(state) if read and state.ledger.settled.seen.any() else []
    recent = state.ledger.find(keys)
    old = [*state.sources.find([key for key in keys if key not in recent]).values()]
    pixels = read([each.image for each in old], engine.framing) if read and old else []
    if not (found := [(source, each) for source, each in zip(old, pixels, strict=True) if each is not None]):
        return *engine.apply(state, change, before), False
    rows = [(each.version, each.class_id, each.id, each.name, each.time) for each, _ in found]
    encoded, ledger = engine.encode([each for _, each in found]), state.ledger
    page = page_of(rows, range(_NO_SERIAL - len(rows), _NO_SERIAL), encoded, engine.config)
    settled = ledger.settled.leaving_out(page.features, page.class_ids, page.colours)
    new, report = engine.apply(
        replace(state, ledger=replace(ledger, settled=settled, pages=(page, *ledger.pages))), change, before
    )
    return replace(new, ledger=_settled(new.ledger, engine.config.class_cap)), report, True


def _settled(ledger: Ledger, cap: int) -> Ledger:
    """Recalled rows, which have negative serials, leave the window again."""
    if not ledger.pages or torch.all((page := ledger.pages[0]).serials >= 0):
        return ledger
    settled = ledger.settled.added(page.features, page.class_ids, cap, page.colours)
    return replace(ledger, pages=ledger.pages[1:]).edited(lambda each: each, cap, settled)
