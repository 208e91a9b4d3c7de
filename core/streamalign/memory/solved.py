"""The solved and calibrated memory. It is a function of the ledger alone, whatever path led there."""

from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.config import LearningConfig
from streamalign.memory.calibration import Calibration, Recent
from streamalign.memory.drift import DriftReference, class_shift
from streamalign.memory.ledger import Ledger
from streamalign.memory.novelty import strangeness
from streamalign.memory.plda import Plda


@dataclass(frozen=True)
class Memory:
    """A column is a position among the C classes that have samples."""

    class_ids: Tensor  # [C]
    seen: Tensor  # [C]
    log_prior: Tensor  # [C]
    plda: Plda
    calibration: Calibration
    reference: DriftReference
    tested: Tensor | None = None  # [C] recent samples, each judged by a memory that leaves it out; None in format 1
    recalled: Tensor | None = None  # [C] those that it got right

    @classmethod
    def solve(cls, ledger: Ledger, prior: Prior, config: LearningConfig) -> "Memory":
        class_ids = ledger.total.seen.nonzero()[:, 0]
        seen = ledger.total.seen[class_ids]
        log_prior = log_shares(seen, config)
        plda = Plda.solve(ledger.total, class_ids, prior)
        recent = Recent.of(ledger, plda, class_ids)
        calibration = Calibration.fit(recent, log_prior)
        logits = calibration.scale * recent.scores[:, :-1] + log_prior
        right = recent.columns[logits.argmax(1) == recent.columns] if len(logits) else recent.columns
        tested, recalled = (each.bincount(minlength=len(seen)) for each in (recent.columns, right))
        reference = DriftReference.fit(recent, plda, calibration)
        return cls(class_ids, seen, log_prior, plda, calibration, reference, tested, recalled)

    def drift(self, features: Tensor) -> tuple[float, float]:
        """The drift score and the class shift of a window of frozen features [N, d]."""
        points = self.plda.project(features)
        scores = self.plda.scores(points)
        predicted = scores[:, :-1].argmax(1)
        shift = class_shift(predicted, self.seen)
        novelty = self.calibration.novelty(strangeness(scores, points, self.plda.means[predicted]))
        return self.reference.score(points, predicted, novelty, shift), shift


def log_shares(seen: Tensor, config: LearningConfig) -> Tensor:
    shares = seen.float() if config.class_prior == "observed" else torch.ones(len(seen))
    return (shares / shares.sum()).log()
