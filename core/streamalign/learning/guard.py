"""The guard: hold samples out, and give the adapted view only the weight that it earns on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.learning.calibration import contenders, robust_loss, traffic_weights
from streamalign.learning.carry import Carry
from streamalign.learning.memory import Memory
from streamalign.learning.state import Audit, Sample, State
from streamalign.learning.trainer import Trainer

HOLD_EVERY = 5
_FIRST_AUDIT = 128
_FEWEST_AUDITED = 30
_FOLDS = 5
_SIGMAS = 2.0
_ADAPTED_WEIGHTS = torch.tensor([0, 0.125, 0.25, 0.375, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3])
_MEMORY_SHARES = torch.tensor([0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.6])  # of the memory's own scale


def hold_out(state: State, samples: Sequence[Sample], capacity: int) -> tuple[State, list[Sample]]:
    """Hold every fifth sample of a class. Returns those to train on, with the old ones that made room."""
    after = Counter(sample.class_id for sample in samples)
    held, released = list(state.held_out), []
    for sample in samples:
        after[sample.class_id] -= 1
        if (int(state.ledger.total.seen[sample.class_id]) - after[sample.class_id]) % HOLD_EVERY:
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
    return replace(state, held_out=tuple(held)), released


def audit_is_due(state: State, every: int) -> bool:
    """Often at first, then every `every` samples."""
    last = state.audit.serial if state.audit else 0
    return state.serial - last >= min(every, max(_FIRST_AUDIT, last // 2))


def audit(state: State, memory: Memory, trainer: Trainer) -> Audit | None:
    """Score the held-out samples in both views, each time by a model that has not seen the sample."""
    if len(state.held_out) < _FOLDS:
        return None
    frozen, statistics, prior = (
        torch.stack([each.features for each in state.held_out]),
        state.ledger.total,
        trainer.cpu_prior,
    )
    ids, weights = torch.tensor([each.class_id for each in state.held_out]), trainer.adapter_weights(state)
    adapted = trainer.backbone.run(trainer.adapter.freeze(weights), trainer.hidden(state.held_out), frozen).cpu()
    columns = torch.searchsorted(memory.class_ids, ids)
    scores = memory.plda.scores_left_out(memory.plda.project(frozen), columns)[:, :-1]
    head, folds = torch.empty_like(scores), ids.argsort(stable=True).argsort() % _FOLDS
    for fold in range(_FOLDS):
        out = folds == fold
        rest = statistics.leaving_out(frozen[out], ids[out])
        carry = Carry.fit(frozen[~out], adapted[~out], ids[~out], rest, prior)
        head[out] = carry.head(rest, memory.class_ids)(adapted[out])

    memory_weight, adapted_weight = fit_mix(memory, scores, head, columns)

    def right(logits: Tensor) -> Tensor:
        return (logits + memory.log_prior).argmax(1) == columns

    mixed, classes = right(memory_weight * scores + adapted_weight * head), len(statistics.seen)
    return Audit(
        serial=state.serial,
        samples=len(ids),
        memory_accuracy=float(right(memory.calibration.scale * scores).float().mean()),
        adapted_accuracy=float(right(head).float().mean()),
        mix_accuracy=float(mixed.float().mean()),
        recalls=ids[mixed].bincount(minlength=classes) / ids.bincount(minlength=classes),
        memory_weight=memory_weight,
        adapted_weight=adapted_weight,
        weights=weights if adapted_weight else {},
        carry=Carry.fit(frozen, adapted, ids, statistics, prior) if adapted_weight else None,
    )


def fit_mix(memory: Memory, scores: Tensor, head: Tensor, columns: Tensor) -> tuple[float, float]:
    """The w₁ and w₂ with the least log loss, if their gain over the memory alone is clear of its noise."""
    scale = memory.calibration.scale
    if len(columns) < _FEWEST_AUDITED or len(columns.unique()) < 2:
        return scale, 0.0
    weights, field = traffic_weights(columns, memory.log_prior), contenders(scale * scores + head, columns)
    grid = torch.cartesian_prod(_ADAPTED_WEIGHTS, scale * _MEMORY_SHARES)
    logits = grid[:, 1, None, None] * scores.gather(1, field) + grid[:, 0, None, None] * head.gather(1, field)
    logits += memory.log_prior[field]
    losses = robust_loss(logits, weights, len(memory.log_prior))
    alone, best = int((losses[: len(_MEMORY_SHARES)] @ weights).argmin()), int((losses @ weights).argmin())

    gains = losses[alone] - losses[best]
    gain = gains @ weights / weights.sum()
    noise = ((gains - gain) * weights).norm() / weights.sum()
    is_less_accurate = (logits[best].argmax(1) == 0).float() @ weights < (
        logits[alone].argmax(1) == 0
    ).float() @ weights
    return (scale, 0.0) if gain <= _SIGMAS * noise or is_less_accurate else (float(grid[best, 1]), float(grid[best, 0]))
