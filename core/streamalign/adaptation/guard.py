"""The guard: hold samples out, and give each view beside the memory only the weight that it earns on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.adaptation.mix import Evidence, fit_mix
from streamalign.adaptation.records import Audit, Sample
from streamalign.adaptation.trial import Fold, Trial
from streamalign.config import LearningConfig
from streamalign.memory.calibration import Calibration
from streamalign.memory.ledger import Ledger
from streamalign.memory.novelty import strangeness
from streamalign.memory.precision import Precision
from streamalign.memory.solved import Memory
from streamalign.tensors import grown

HOLD_EVERY = 5
_NEW_CLASSES = 0.2  # so many more make an audit due
_GOLDEN = (5**0.5 - 1) / 2


def hold_out(
    held_out: Sequence[Sample], samples: Sequence[Sample], seen: Tensor | None, capacity: int
) -> tuple[tuple[Sample, ...], list[Sample]]:
    """Hold every fifth sample of a class. Also returns those to train on, with the old ones that made room.

    Without `seen` it is a fifth by their serials, which no regular burst can keep step with.
    """
    after = Counter(sample.class_id for sample in samples)
    held, released, totals = list(held_out), [], None if seen is None else seen.tolist()
    sizes = Counter(each.class_id for each in held)
    for sample in samples:
        after[sample.class_id] -= 1
        place = (
            sample.serial * _GOLDEN * HOLD_EVERY if totals is None else totals[sample.class_id] - after[sample.class_id]
        )
        if int(place) % HOLD_EVERY:
            released.append(sample)
            continue
        held.append(sample)
        sizes[sample.class_id] += 1
        if len(held) > capacity:
            # A class's own oldest sample goes, unless another class has more. Ties go to the oldest.
            most = max(sizes.values())
            giving = (
                {sample.class_id}
                if sizes[sample.class_id] == most > 1
                else {id_ for id_ in sizes if sizes[id_] == most}
            )
            released.append(held.pop(next(index for index, each in enumerate(held) if each.class_id in giving)))
            sizes[released[-1].class_id] -= 1
    return tuple(held), released


def audit_is_due(latest: Audit | None, ledger: Ledger, serial: int, config: LearningConfig) -> bool:
    """Often at first, then every `audit_every` samples, and when many classes have become large enough to judge."""
    last = latest.serial if latest else 0
    if serial - last >= min(config.audit_every, max(config.first_audit, last // 2)):
        return True
    return bool(latest and latest.classes and judgeable(ledger) > (1 + _NEW_CLASSES) * latest.classes)


def judgeable(ledger: Ledger) -> int:
    return int((ledger.total.seen > 1).sum())


def standing(latest: Audit | None, memory: Memory, config: LearningConfig) -> Audit | None:
    """An audit says nothing of classes that were too small to judge, so most traffic must be of others."""
    if not latest or not len(memory.seen):
        return None
    judged = grown(latest.recalls <= 1, int(memory.class_ids[-1]) + 1)[memory.class_ids]
    is_large = memory.plda.counts > 1.5 if config.near_copies else memory.seen >= HOLD_EVERY
    return latest if memory.log_prior[judged | is_large].exp().sum() > 0.499 else None


def weights(latest: Audit | None, memory: Memory, config: LearningConfig) -> dict[str, float]:
    """Alone, the memory keeps its own scale, unless the audit knows better from whole scenes."""
    if latest and (config.near_copies or any(weight for name, weight in latest.weights.items() if name != "memory")):
        return latest.weights
    return {"memory": memory.calibration.scale}


def audit(
    trial: Trial, scores: dict[str, Tensor], usual: dict[str, float], presumed: list[str], ledger: Ledger, serial: int
) -> Audit:
    """Weigh the views by their left-out scores, and judge the mix."""
    memory, classes = trial.memory, len(ledger.total.seen)
    evidence = Evidence(scores, trial.columns, trial.shares, memory.log_prior)

    def fitted(names: list[str]) -> dict[str, float]:
        part = replace(evidence, scores={name: scores[name] for name in names})
        return {name: weight for name, weight in fit_mix(part, usual, presumed).items() if name in names}

    # The adapter can be judged on the held-out rows alone. The others get the mix that would answer without it.
    mix, complete = fitted([*scores]), [name for name, each in scores.items() if len(each) == len(trial.columns)]
    plain = mix if {*mix} <= {*complete} else fitted(complete)
    first, rest = evidence.of([*mix]).logits(mix), evidence.logits(plain)
    logits, was_right = torch.cat([first, rest[len(first) :]]), (rest.argmax(1) == trial.columns).float()

    def accuracy(weights: dict[str, float]) -> float:
        """That of `plain` on all rows, and the difference from it on the rows that these views have."""
        part = evidence.of([*weights])
        gains = (part.logits(weights).argmax(1) == part.columns).float() - was_right[: len(part.columns)]
        return float((_mean(was_right, trial.shares) + _mean(gains, part.shares)).clamp(0, 1))

    answers = memory.class_ids[logits.argmax(1)]
    right = (answers == trial.class_ids).float()
    return Audit(
        serial=serial,
        samples=round(float(trial.shares.sum())),
        memory_accuracy=accuracy({"memory": memory.calibration.scale}),
        adapted_accuracy=accuracy({"adapted": 1.0}) if "adapted" in scores else None,
        mix_accuracy=accuracy(mix),
        recalls=trial.class_ids.bincount(right, classes).float() / trial.class_ids.bincount(minlength=classes),
        weights=mix,
        adapter={},
        carry=None,
        time=float(ledger.pages[-1].times[-1]) or None if ledger.pages else None,
        classes=judgeable(ledger),
        answers=torch.stack([trial.class_ids, answers], dim=1),
        precision=Precision.of(logits, trial.columns, evidence.weights, memory.class_ids, trial.class_ids),
        leniency=_leniency(trial, evidence),
    )


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum()


def _leniency(trial: Trial, evidence: Evidence) -> float:
    """How much stranger than the memory expects the strangest images of new scenes are."""

    def of_fold(fold: Fold) -> Tensor:
        scores = fold.plda.scores(points := fold.points(trial.features))
        return strangeness(scores, points, fold.plda.means[scores[:, :-1].argmax(1)])

    found = Calibration.of(trial.by_fold(of_fold), evidence.weights)
    return max(found.usual_limit - trial.memory.calibration.usual_limit, 0.0)
