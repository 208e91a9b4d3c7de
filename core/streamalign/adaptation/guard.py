"""The guard: hold samples out, and give each score beside the memory's only the weight that it earns on them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.adaptation.records import Audit, Sample
from streamalign.bundle import Prior
from streamalign.memory.calibration import SCALE_DOUBT, contenders, robust_loss, surprise, traffic_weights
from streamalign.memory.ledger import Ledger
from streamalign.memory.plda import Plda
from streamalign.memory.solved import Memory
from streamalign.memory.statistics import Statistics
from streamalign.storage import to_device

HOLD_EVERY = 5
_FIRST_AUDIT = 128
_FEWEST_AUDITED = 30
_FOLDS = 5
_ADDED_WEIGHTS = torch.tensor([0.125, 0.25, 0.375, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3])
_NEIGHBOUR_SHARES = torch.tensor([0.15, 0.45, 1])  # of the added weight; the adapted view has the rest
_USUAL_SHARE, _UNUSUAL_COST = 0.45, 2.0  # another share must lower the summed log loss by this much
_MEMORY_SHARES = torch.tensor([0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.6])  # of the memory's own scale
# Usual values and their doubt. Without these, a few dozen samples that are all right ask for the sharpest mix.
_USUAL_MEMORY_SHARE, _USUAL_ADDED_WEIGHT = (0.6, 0.5), (1.0, 0.7)


def hold_out(
    held_out: Sequence[Sample], samples: Sequence[Sample], seen: Tensor, capacity: int
) -> tuple[tuple[Sample, ...], list[Sample]]:
    """Hold every fifth sample of a class. Also returns those to train on, with the old ones that made room."""
    after = Counter(sample.class_id for sample in samples)
    held, released = list(held_out), []
    for sample in samples:
        after[sample.class_id] -= 1
        if (int(seen[sample.class_id]) - after[sample.class_id]) % HOLD_EVERY:
            released.append(sample)
            continue
        held.append(sample)
        if len(held) > capacity:
            sizes = Counter(each.class_id for each in held)
            # A class's own oldest sample goes, unless another class has more. Ties go to the oldest.
            oldest = max(range(len(held)), key=lambda index: (sizes[held[index].class_id], -index))
            if sizes[sample.class_id] == sizes[held[oldest].class_id] > 1:
                oldest = next(index for index, each in enumerate(held) if each.class_id == sample.class_id)
            released.append(held.pop(oldest))
    return tuple(held), released


def audit_is_due(latest: Audit | None, serial: int, every: int) -> bool:
    """Often at first, then every `every` samples."""
    last = latest.serial if latest else 0
    return serial - last >= min(every, max(_FIRST_AUDIT, last // 2))


def weights(latest: Audit | None, memory: Memory) -> dict[str, float]:
    """An audit says nothing of classes too small to have a held-out sample, so most traffic must be of others."""
    can_vouch = memory.log_prior[memory.seen >= HOLD_EVERY].exp().sum() > 0.499  # a half, less rounding
    if latest and can_vouch and any(weight for name, weight in latest.weights.items() if name != "memory"):
        return latest.weights
    return {"memory": memory.calibration.scale}


@dataclass(frozen=True)
class Fold:
    """Some of a trial's samples, and the memory without them."""

    rows: Tensor  # [N] a mask
    serials: Tensor
    statistics: Statistics
    plda: Plda  # on the compute device


@dataclass(frozen=True)
class Trial:
    """The N samples that the views are judged on."""

    memory: Memory
    features: Tensor
    class_ids: Tensor
    columns: Tensor
    folds: tuple[Fold, ...]
    notes: dict[str, Tensor] = field(default_factory=dict)  # by view: work that it need not do twice

    @classmethod
    def of(cls, held_out: Sequence[Sample], ledger: Ledger, memory: Memory, prior: Prior) -> "Trial | None":
        if len(held_out) < _FOLDS:
            return None
        features = torch.stack([each.features for each in held_out])
        ids, serials = torch.tensor([(each.class_id, each.serial) for each in held_out]).T.contiguous()

        def fold(rows: Tensor) -> Fold:
            rest = ledger.total.leaving_out(features[rows], ids[rows])
            plda = to_device(Plda.solve(rest, memory.class_ids, prior), prior.mean.device)
            return Fold(rows, serials[rows], rest, plda)

        numbers = ids.argsort(stable=True).argsort() % _FOLDS
        folds = tuple(fold(numbers == number) for number in range(_FOLDS))
        return cls(memory, features, ids, torch.searchsorted(memory.class_ids, ids), folds)

    def by_fold(self, score: Callable[[Fold], Tensor]) -> Tensor:
        scores = torch.empty(len(self.columns), len(self.memory.class_ids))
        for fold in self.folds:
            scores[fold.rows] = score(fold)
        return scores


def audit(trial: Trial, scores: dict[str, Tensor], ledger: Ledger, serial: int) -> Audit:
    """Weigh the views by their left-out scores."""
    memory, ids, classes = trial.memory, trial.class_ids, len(ledger.total.seen)
    mix = fit_mix(memory, scores, trial.columns)

    def right(weights: dict[str, float]) -> Tensor:
        logits = sum((weight * scores[name] for name, weight in weights.items()), memory.log_prior)
        return logits.argmax(1) == trial.columns

    return Audit(
        serial=serial,
        samples=len(ids),
        memory_accuracy=float(right({"memory": memory.calibration.scale}).float().mean()),
        adapted_accuracy=float(right({"adapted": 1.0}).float().mean()),
        mix_accuracy=float(right(mix).float().mean()),
        recalls=ids[right(mix)].bincount(minlength=classes) / ids.bincount(minlength=classes),
        weights=mix,
        adapter={},
        carry=None,
        time=float(ledger.pages[-1].times[-1]) or None if ledger.pages else None,
    )


def fit_mix(memory: Memory, by_view: dict[str, Tensor], columns: Tensor) -> dict[str, float]:
    """The weights for scores [N, C] with the least log loss, if their gain over the memory is clear of its noise."""
    scale, scores = memory.calibration.scale, torch.stack([*by_view.values()], dim=-1)
    if len(columns) < _FEWEST_AUDITED or len(columns.unique()) < 2:
        return {"memory": scale}
    own, added, share = torch.cartesian_prod(_MEMORY_SHARES, _ADDED_WEIGHTS, _NEIGHBOUR_SHARES).T
    rivals = len(_MEMORY_SHARES)  # the first rows are the memory alone, at each scale
    alone_rows = functional.pad(scale * _MEMORY_SHARES[:, None], (0, 2))
    grid = torch.cat([alone_rows, torch.stack([scale * own, added * (1 - share), added * share], dim=1)])
    field_ = contenders(scores @ torch.tensor([scale, 0.5, 0.5]), columns)
    logits = (
        torch.einsum("nkv,gv->gnk", scores[torch.arange(len(field_))[:, None], field_], grid) + memory.log_prior[field_]
    )
    weights = traffic_weights(columns, memory.log_prior)
    losses = robust_loss(logits, weights, len(memory.log_prior))
    alone = int((losses[:rivals] @ weights + surprise(_MEMORY_SHARES, 1, SCALE_DOUBT)).argmin())
    unusual = surprise(own, *_USUAL_MEMORY_SHARE) + surprise(added, *_USUAL_ADDED_WEIGHT)
    best = rivals + int((losses[rivals:] @ weights + unusual + _UNUSUAL_COST * (share != _USUAL_SHARE)).argmin())

    right_alone, right_mixed = (logits[[alone, best]].argmax(-1) == 0).float()
    lowers_loss = _is_clearly_positive(losses[alone] - losses[best], weights)
    lowers_accuracy = _is_clearly_positive(right_alone - right_mixed, weights)
    return (
        dict(zip(by_view, grid[best].tolist(), strict=True))
        if lowers_loss and not lowers_accuracy
        else {"memory": scale}
    )


def _is_clearly_positive(values: Tensor, weights: Tensor) -> bool:
    """Is their weighted mean above its standard error?"""
    mean = values @ weights / weights.sum()
    return bool(mean > ((values - mean) * weights).norm() / weights.sum())
