"""Review for an inspection model. Its answers need the patches, which are too large to keep with each prediction."""

import threading
import weakref
from collections.abc import Container, Sequence

from streamalign.encoder.encoded import Encoded
from streamalign.model.engine import Engine
from streamalign_server.messages import Json
from streamalign_server.models.current import Serving
from streamalign_server.schemas.review import HeldImage, ReviewGroup
from streamalign_server.store.record import Recorded
from streamalign_server.writer.reading import ImageReader

_ENCODED_PIXELS, _KEPT_BYTES = 64 * 392**2, 128 << 20  # in one call, and between calls
_SURE_PASS = 0.9
_kept = weakref.WeakKeyDictionary[Engine, dict[str, Encoded]]()  # by id, the latest last
_one_call = threading.Lock()


def worth_a_look(waiting: Sequence[Recorded], skipped: Container[str]) -> list[Recorded]:
    """Rejects that have no name yet come first, and then the answers that were least sure."""

    def sureness(each: Recorded) -> float:
        answer = each.answer
        return -1 if not answer.get("verdict") or answer["unknown"] else float(answer["confidence"])

    return sorted(waiting, key=lambda each: (each.id in skipped, sureness(each)))


def groups(page: Sequence[Recorded], serving: Serving, reader: ImageReader) -> list[ReviewGroup]:
    """Each part alone, with the answer that /predict gives now. Any that cannot be encoded in this call are left out.

    To accept `good` for a defect would hide others like it, so that is suggested only for a clear pass.
    """
    stale = [each for each in page if each.version != serving.version or "regions" not in each.answer]
    answers = {each.id: each.answer for each in page if each not in stale} | _answered(stale, serving, reader)
    found, labels = [], serving.published.solution.labels
    for held in (each for each in page if each.id in answers):
        image = HeldImage.model_validate(answers[held.id] | {"id": held.id, "name": held.name or None})
        is_clear = image.confidence >= _SURE_PASS if image.verdict == "pass" else image.label in labels
        found.append(ReviewGroup(suggestion=image.label if is_clear else None, pure=False, images=[image]))
    return found


def _answered(images: Sequence[Recorded], serving: Serving, reader: ImageReader) -> dict[str, Json]:
    engine = serving.engine
    with _one_call:
        kept = _kept.setdefault(engine, {})
        lacking = [each for each in images if each.id not in kept][: 1 + _ENCODED_PIXELS // engine.framing.size**2]
        for held, pixels in zip(
            lacking, reader.readable([each.image for each in lacking], engine.framing), strict=True
        ):
            kept |= {} if pixels is None else {held.id: engine.encode([pixels])}
        found = {each.id: kept.pop(each.id) for each in images if each.id in kept}
        kept |= found
        while sum(each.grids[0].nbytes for each in kept.values()) > _KEPT_BYTES:
            del kept[next(iter(kept))]
    answers = {id_: serving.predictor.predict(each, 3)[0] for id_, each in found.items()}
    return {id_: vars(each) | {"top": [*map(vars, each.top)]} for id_, each in answers.items()}
