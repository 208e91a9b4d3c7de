"""The solved and calibrated memory. It is a function of the ledger alone, whatever path led there."""

from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.config import LearningConfig
from streamalign.memory import copies
from streamalign.memory.calibration import Calibration, Recent, traffic_weights
from streamalign.memory.drift import DriftReference, class_shift
from streamalign.memory.ledger import Ledger
from streamalign.memory.novelty import strangeness
from streamalign.memory.plda import Plda
from streamalign.memory.precision import Precision

_LATEST = 3000  # samples among which near-copies are found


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
    precision: Precision | None = None  # of those answers
    spread: float = 0.0  # the prior's
    copied: Tensor | None = None  # [K, 2] the serials of near-copies, and of the first of each one's group

    @classmethod
    def solve(cls, ledger: Ledger, prior: Prior, config: LearningConfig) -> "Memory":
        class_ids = ledger.total.seen.nonzero()[:, 0]
        seen = ledger.total.seen[class_ids]
        log_prior = log_shares(seen, config)
        rows, spread = ledger.latest(_LATEST), prior.spread
        firsts = torch.arange(len(rows.ages))
        if config.near_copies and not config.good and len(firsts):
            firsts = copies.Likeness(rows.features, rows.colours, rows.class_ids, spread).copies()
        shares, pairs = 1 / copies.sizes(firsts), torch.stack([rows.serials, rows.serials[firsts]], dim=1)
        spare = 1 - ledger.total.evidence(rows.class_ids, shares)
        plda = Plda.solve(ledger.total.leaving_out(rows.features, rows.class_ids, None, spare), class_ids, prior)
        recent = Recent.of(rows, firsts, plda, class_ids)
        calibration = Calibration.fit(recent, log_prior, plda)
        logits = calibration.scale * recent.scores[:, :-1] + log_prior
        answers = logits.argmax(1) if len(logits) else recent.columns
        right = recent.columns[answers == recent.columns]
        tested, recalled = (each.bincount(minlength=len(seen)) for each in (recent.columns, right))
        reference = DriftReference.fit(recent, plda, calibration)
        weights, tested_ids = traffic_weights(recent.columns, log_prior, recent.shares), class_ids[recent.columns]
        precision = Precision.of(logits, recent.columns, weights, class_ids, tested_ids) if len(logits) else None
        copied = pairs[pairs[:, 0] != pairs[:, 1]]
        return cls(
            class_ids, seen, log_prior, plda, calibration, reference, tested, recalled, precision, spread, copied
        )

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
