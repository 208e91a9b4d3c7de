"""The guard: hold samples out, and give the adapted view only the weight that it earns on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamalign.learning.calibration import SCALES, contenders, robust_loss, scale_penalty, traffic_weights
from streamalign.learning.memory import Memory
from streamalign.learning.snapshot import Encoded, Mix, head_scores
from streamalign.learning.state import Audit, Sample, State
from streamalign.learning.tensors import grown
from streamalign.learning.trainer import Trainer

HOLD_EVERY = 5
_FIRST_AUDIT = 128
_FEWEST_TRAINED = 4  # samples of a class, before the adapter may speak for it
_FEWEST_AUDITED = 30
_GROWTH = 3  # a class that has grown more than this since the audit is no longer the one audited
_SIGMAS = 2.0
_ADAPTED_WEIGHTS = torch.tensor([0, 0.125, 0.25, 0.375, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3])
_MEMORY_WEIGHTS = SCALES[::3]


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
    if not state.held_out or not state.adaptation:
        return None
    encoded = Encoded(trainer.hidden(state.held_out), torch.stack([sample.features for sample in state.held_out]))
    columns = torch.searchsorted(memory.class_ids, torch.tensor([sample.class_id for sample in state.held_out]))
    view = trainer.view(state)
    head = head_scores(view, trainer.adapter, trainer.backbone, memory.class_ids)(encoded)
    scores = memory.plda.scores_left_out(memory.plda.project(encoded.features), columns)
    classes = len(state.ledger.total.seen)
    trained = grown(torch.tensor(state.adaptation.trained), classes)
    covered = trained[memory.class_ids] >= _FEWEST_TRAINED
    mix = fit_mix(memory, scores, head, columns, covered)

    alone = memory.probabilities(scores)
    right = (mix.probabilities(memory, scores, head) if mix else alone).argmax(1) == columns
    ids = memory.class_ids[columns]
    return Audit(
        serial=state.serial,
        samples=len(columns),
        memory_weight=mix.memory_weight if mix else memory.calibration.scale,
        adapted_weight=mix.adapted_weight if mix else 0.0,
        memory_accuracy=float((alone.argmax(1) == columns).float().mean()),
        adapted_accuracy=float((head.argmax(1) == columns).float().mean()),
        mix_accuracy=float(right.float().mean()),
        recalls=ids[right].bincount(minlength=classes) / ids.bincount(minlength=classes),
        vouched=state.ledger.total.seen * (trained >= _FEWEST_TRAINED),
        view=view if mix else None,
    )


def fit_mix(memory: Memory, scores: Tensor, head: Tensor, columns: Tensor, covered: Tensor) -> Mix | None:
    """The weights with the least log loss, if their gain over the memory alone is clear of its noise."""
    rows = covered[columns]
    if covered.sum() < 2 or rows.sum() < _FEWEST_AUDITED:
        return None
    scores, head, log_prior = scores[rows][:, :-1][:, covered], head[rows][:, covered], memory.log_prior[covered]
    columns = (covered.cumsum(0) - 1)[columns[rows]]
    weights = traffic_weights(columns, log_prior)
    field = contenders(memory.calibration.scale * scores + head, columns)
    grid = torch.cartesian_prod(_ADAPTED_WEIGHTS, _MEMORY_WEIGHTS)
    logits = grid[:, 1, None, None] * scores.gather(1, field) + grid[:, 0, None, None] * head.gather(1, field)
    logits += log_prior[field]
    losses = robust_loss(logits, weights, len(log_prior))
    # The weights are held near the memory's own scale, which rests on more samples.
    totals = losses @ weights + 0.25 * scale_penalty(grid[:, 1], memory.calibration.scale)
    alone, best = totals[: len(_MEMORY_WEIGHTS)].argmin(), totals.argmin()

    gains = losses[alone] - losses[best]
    gain = gains @ weights / weights.sum()
    noise = ((gains - gain) * weights).norm() / weights.sum()
    accuracy = (logits[torch.stack([alone, best])].argmax(-1) == 0).float() @ weights
    if gain <= _SIGMAS * noise or accuracy[1] < accuracy[0]:
        return None
    return Mix(float(grid[best, 1]), float(grid[best, 0]), covered)


def current_mix(audit: Audit, memory: Memory) -> Mix | None:
    """The audited mix, over the classes that are still much as the audit saw them."""
    vouched = grown(audit.vouched, int(memory.class_ids[-1]) + 1)[memory.class_ids]
    covered = memory.seen <= _GROWTH * vouched
    return Mix(audit.memory_weight, audit.adapted_weight, covered) if audit.view and covered.sum() > 1 else None
