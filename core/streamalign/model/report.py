"""What an update did, and how the model judged the batch before learning it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamalign.encoder.encoded import Encoded
from streamalign.model.predictor import Predictor

_FEWEST_TO_DISPUTE = 5  # samples of a class, before the model may say that an image is not one
_DISPUTE_ODDS, _DISPUTE_CEILING = 0.17, 0.03


@dataclass(frozen=True)
class Dispute:
    index: int
    label: str
    suggestion: str
    confidence: float


@dataclass(frozen=True)
class Report:
    """The outcome of one change. docs/api.md explains the fields."""

    version: int
    loss: float | None = None
    accuracy_before: float | None = None
    new_classes: tuple[str, ...] = ()
    disputed: tuple[Dispute, ...] = ()
    skipped: tuple[int, ...] = ()
    corrected: tuple[int, ...] = ()
    removed: int = 0
    warnings: tuple[str, ...] = ()
    withheld: tuple[int, ...] = ()


def judge(
    predictor: Predictor, encoded: Encoded, labels: Sequence[str], indexes: Sequence[int]
) -> tuple[float | None, float | None, tuple[Dispute, ...]]:
    """Accuracy and log loss on the classes that the model knew, and the labels that it disputes."""
    solution = predictor.solution
    ids, column_of = solution.classes.ids, {id_: at for at, id_ in enumerate(solution.class_ids.tolist())}
    known = [row for row, label in enumerate(labels) if ids.get(label) in column_of]
    if not known:
        return None, None, ()
    columns = np.array([column_of[ids[labels[row]]] for row in known])
    judging = predictor.quick if solution.weights["memory"] else predictor
    probabilities = judging.probabilities(encoded if len(known) == len(labels) else encoded[known]).numpy()
    given, best = probabilities[np.arange(len(known)), columns], probabilities.argmax(1)
    # A label is disputed when a slip of the hand explains it better than the image does.
    limit = min(_DISPUTE_CEILING, _DISPUTE_ODDS / max(len(solution.labels) - 1, 1))
    doubted = (given < limit) & (solution.seen.numpy()[columns] >= _FEWEST_TO_DISPUTE)
    if (inspection := solution.inspection) and inspection.threshold is not None:
        # A defect that passes is what people most need to teach, and no sign of a wrong label.
        is_good = np.append(inspection.is_good.numpy(), False)
        doubted &= ~is_good[best] & (is_good[columns] | (best != inspection.unnamed))
    disputes = tuple(
        Dispute(indexes[known[at]], labels[known[at]], predictor.labels[best[at]], float(probabilities[at].max()))
        for at in np.flatnonzero(doubted).tolist()
    )
    return float((best == columns).mean()), float(-np.log(given.clip(1e-12)).mean()), disputes
