"""What the routes that bring labels share."""

import time
from collections.abc import Sequence

from torch import Tensor

from streamalign.labels import normalize
from streamalign.memory.classes import Classes
from streamalign_server.front.problems import ProblemError
from streamalign_server.hosted import Hosted
from streamalign_server.schemas import ItemError
from streamalign_server.settings import ServerSettings
from streamalign_server.store.entries import Learn


def entry(
    pixels: Tensor, labels: Sequence[str], ids: Sequence[str] | None, names: Sequence[str], settings: ServerSettings
) -> Learn:
    snapshots = settings.snapshot_every, settings.periodic_snapshots_kept
    return Learn(pixels, labels, ids, settings.max_classes, names, time.time(), *snapshots)


def check_classes(model: Hosted, labels: Sequence[str]) -> list[str]:
    """Refuse labels outside a closed set or past the limit. Returns warnings about the others."""
    settings, serving = model.settings, model.current.serving
    classes = serving.published.solution.classes if serving else Classes()
    new = [at for at, label in enumerate(labels) if label not in classes.ids]
    if new and settings.labels:
        allowed = {normalize(label, settings.max_label_length) for label in settings.labels}
        advice = "is not in the closed label set; correct it, or add it to the server's `labels`"
        errors = [
            ItemError(index=at, code="unknown_label", detail=f"item {at}: the label {labels[at]!r} {advice}")
            for at in new
            if labels[at] not in allowed
        ]
        if errors:
            raise ProblemError.of_items(errors)
    if new and sum(map(bool, classes.including(labels).labels)) > settings.max_classes:
        detail = f"item {new[-1]}: the label {labels[new[-1]]!r} would pass max_classes ({settings.max_classes:,})"
        raise ProblemError.of_items([ItemError(index=new[-1], code="too_many_classes", detail=detail)])
    return classes.warnings(labels)
