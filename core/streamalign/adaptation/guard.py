"""The guard: hold samples out, and give each score beside the memory's only the weight that it earns on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.adaptation.adapters import Weights
from streamalign.adaptation.carry import Carry
from streamalign.adaptation.records import Audit, Sample, Weighting
from streamalign.adaptation.trainer import Trainer
from streamalign.bundle import Prior
from streamalign.memory.calibration import SCALE_DOUBT, contenders, robust_loss, surprise, traffic_weights
from streamalign.memory.ledger import Ledger
from streamalign.memory.neighbours import Neighbours
from streamalign.memory.plda import Plda
from streamalign.memory.solved import Memory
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


def can_vouch(memory: Memory) -> bool:
    """An audit says nothing of classes too small to have a held-out sample, so most traffic must be of others."""
    return bool(memory.log_prior[memory.seen >= HOLD_EVERY].exp().sum() > 0.499)  # a half, less rounding


def audit(
    held_out: Sequence[Sample], adapter: Weights, ledger: Ledger, memory: Memory, trainer: Trainer, serial: int
) -> Audit | None:
    """Score the held-out samples, each time by a model that has not seen the sample, and weigh the scores."""
    if len(held_out) < _FOLDS:
        return None
    frozen = torch.stack([each.features for each in held_out])
    adapted = trainer.backbone.infer(trainer.adapter.freeze(adapter), trainer.hidden(held_out), frozen).cpu()
    ids, statistics = torch.tensor([each.class_id for each in held_out]), ledger.total
    columns = torch.searchsorted(memory.class_ids, ids)
    own = memory.plda.scores_left_out(memory.plda.project(frozen), columns)[:, :-1]
    scores = torch.stack(
        [own, *_cross_validated(held_out, ledger, memory, frozen, adapted, ids, trainer.prior)], dim=-1
    )
    weights = fit_mix(memory, scores, columns)

    def right(weighting: Weighting) -> Tensor:
        return (scores @ torch.tensor(astuple(weighting)) + memory.log_prior).argmax(1) == columns

    return Audit(
        serial=serial,
        samples=len(ids),
        memory_accuracy=float(right(Weighting(memory.calibration.scale)).float().mean()),
        adapted_accuracy=float(right(Weighting(0.0, adapted=1.0)).float().mean()),
        mix_accuracy=float(right(weights).float().mean()),
        recalls=ids[right(weights)].bincount(minlength=len(statistics.seen))
        / ids.bincount(minlength=len(statistics.seen)),
        weights=weights,
        adapter=adapter if weights.adapted else {},
        carry=Carry.fit(frozen, adapted, ids, statistics, trainer.prior) if weights.adapted else None,
        time=float(ledger.pages[-1].times[-1]) or None if ledger.pages else None,
    )


def _cross_validated(
    held_out: Sequence[Sample],
    ledger: Ledger,
    memory: Memory,
    frozen: Tensor,
    adapted: Tensor,
    ids: Tensor,
    prior: Prior,
) -> Tensor:
    """[2, N, C]: the scores of the adapted view's head and of the neighbours."""
    scores, folds = torch.empty(2, len(ids), len(memory.class_ids)), ids.argsort(stable=True).argsort() % _FOLDS
    serials = torch.tensor([each.serial for each in held_out])
    for fold in range(_FOLDS):
        out = folds == fold
        rest = ledger.total.leaving_out(frozen[out], ids[out])
        carry = Carry.fit(frozen[~out], adapted[~out], ids[~out], rest, prior)
        scores[0, out] = carry.head(rest, memory.class_ids)(adapted[out])
        plda = to_device(Plda.solve(rest, memory.class_ids, prior), device := prior.mean.device)
        neighbours = Neighbours.of(ledger, plda, memory.class_ids, serials[out])
        scores[1, out] = neighbours.scores(plda.project(frozen[out].to(device))).cpu()
    return scores


def fit_mix(memory: Memory, scores: Tensor, columns: Tensor) -> Weighting:
    """The weights for scores [N, C, 3] with the least log loss, if their gain over the memory is clear of its noise."""
    scale = memory.calibration.scale
    if len(columns) < _FEWEST_AUDITED or len(columns.unique()) < 2:
        return Weighting(scale)
    own, added, share = torch.cartesian_prod(_MEMORY_SHARES, _ADDED_WEIGHTS, _NEIGHBOUR_SHARES).T
    rivals = len(_MEMORY_SHARES)  # the first rows are the memory alone, at each scale
    alone_rows = functional.pad(scale * _MEMORY_SHARES[:, None], (0, 2))
    grid = torch.cat([alone_rows, torch.stack([scale * own, added * (1 - share), added * share], dim=1)])
    field = contenders(scores @ torch.tensor([scale, 0.5, 0.5]), columns)
    logits = (
        torch.einsum("nkv,gv->gnk", scores[torch.arange(len(field))[:, None], field], grid) + memory.log_prior[field]
    )
    weights = traffic_weights(columns, memory.log_prior)
    losses = robust_loss(logits, weights, len(memory.log_prior))
    alone = int((losses[:rivals] @ weights + surprise(_MEMORY_SHARES, 1, SCALE_DOUBT)).argmin())
    unusual = surprise(own, *_USUAL_MEMORY_SHARE) + surprise(added, *_USUAL_ADDED_WEIGHT)
    best = rivals + int((losses[rivals:] @ weights + unusual + _UNUSUAL_COST * (share != _USUAL_SHARE)).argmin())

    right_alone, right_mixed = (logits[[alone, best]].argmax(-1) == 0).float()
    lowers_loss = _is_clearly_positive(losses[alone] - losses[best], weights)
    lowers_accuracy = _is_clearly_positive(right_alone - right_mixed, weights)
    return Weighting(*grid[best].tolist()) if lowers_loss and not lowers_accuracy else Weighting(scale)


def _is_clearly_positive(values: Tensor, weights: Tensor) -> bool:
    """Is their weighted mean above its standard error?"""
    mean = values @ weights / weights.sum()
    return bool(mean > ((values - mean) * weights).norm() / weights.sum())
