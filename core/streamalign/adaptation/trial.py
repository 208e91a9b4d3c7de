"""The samples that the guard judges the views on, in folds that keep each burst of near-copies together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from streamalign.adaptation.records import Sample
from streamalign.bundle import Prior
from streamalign.memory import copies
from streamalign.memory.ledger import Ledger
from streamalign.memory.plda import Plda
from streamalign.memory.solved import Memory
from streamalign.memory.statistics import Statistics
from streamalign.storage import to_device

_GROUPED, _FEWEST_JUDGED, _MOST_JUDGED, _MOST_SCORES = 4000, 200, 3000, 1_000_000
_MOST_LEFT_OUT = 0.6  # of a class


@dataclass(frozen=True)
class Fold:
    """Some of a trial's samples, and the memory without them and their near-copies.

    That leaves a sample's own class with less than it will have for a new image, which with two photos is half. So
    a view scores the other classes as they are, and takes off the noise that the own class's mean has gained.
    """

    rows: Tensor  # [N] a mask
    serials: Tensor  # of all that is left out
    statistics: Statistics
    plda: Plda  # on the compute device
    whole: Statistics  # with nothing left out; only its means and counts may be used
    columns: Tensor  # [n] of its rows' classes
    counts: Tensor  # [2, C] in `statistics`, and in `whole`

    def points(self, features: Tensor) -> Tensor:
        return self.plda.project(features[self.rows].to(self.plda.basis.device))

    def extra_noise(self, squares: Tensor) -> Tensor:
        """[n] the part of the rows' squared distances to their own classes that comes of what the means lack."""
        left, whole = self.counts[:, self.columns].to(squares)
        noise: Tensor = (squares * left / (left + 1)).median() * (1 / left - 1 / whole)
        return noise

    def restored(self, cosines: Tensor) -> Tensor:
        """Cosines [n, C] to the classes, as they would be with nothing left out: noise lengthens a mean of few."""
        alike = cosines.clamp(0, 1)
        left, whole = (alike + (1 - alike) / each for each in self.counts.to(cosines))
        return cosines * torch.sqrt(left / whole)

    def joined(self, own: Tensor, others: Tensor) -> Tensor:
        """Scores [n, C], with each row's own column from the first."""
        columns = self.columns[:, None].to(own.device)
        return others.scatter(1, columns, own.gather(1, columns))


@dataclass(frozen=True)
class Trial:
    """N samples. The first are those in `held_out`, on which the adapter has not trained."""

    memory: Memory
    held_out: tuple[Sample, ...]
    features: Tensor
    colours: Tensor
    class_ids: Tensor
    columns: Tensor
    shares: Tensor  # of one sample's evidence: less than 1 for a copy
    folds: tuple[Fold, ...]
    notes: dict[str, Tensor] = field(default_factory=dict)  # by view: work that it need not do twice

    @classmethod
    def of(
        cls,
        held_out: Sequence[Sample],
        ledger: Ledger,
        memory: Memory,
        prior: Prior,
        by_scene: bool,
        scenes: copies.Likeness | None,
    ) -> "Trial | None":
        """None while no class has two bursts. Without `by_scene` it has only the held-out samples, each alone.

        `scenes` is of the same samples under another encoder, whose groups then hold here too.
        """
        allowed = _latest_with_copies(ledger, _serials(held_out), memory.spread) if by_scene else None
        rows = ledger.latest(2 * _GROUPED * by_scene, allowed)
        serials = torch.cat([_serials(held_out), rows.serials])
        if not len(serials):
            return None
        ids = torch.cat([torch.tensor([each.class_id for each in held_out], dtype=torch.int64), rows.class_ids])
        features = torch.cat([*(each.features[None] for each in held_out), rows.features])
        none = rows.colours.new_zeros(0)
        colours = torch.cat(
            [*((none if each.colours is None else each.colours)[None] for each in held_out), rows.colours]
        )
        order = serials.argsort()
        likeness = scenes or copies.Likeness(features[order], colours[order], ids[order], memory.spread)
        back = order.argsort()
        bursts, firsts = (likeness.bursts(), likeness.copies()) if by_scene else (torch.arange(len(ids)),) * 2
        shares = 1 / copies.sizes(firsts)[back]
        numbers = copies.folds(bursts, likeness.class_ids)[back]
        # Without most of its class, the model is not the one that answers.
        numbers[copies.sizes(bursts)[back] > _MOST_LEFT_OUT * ledger.total.seen[ids]] = -1
        is_held = torch.arange(len(ids)) < len(held_out)
        wanted = min(max(_FEWEST_JUDGED, _MOST_SCORES // len(memory.seen)), _MOST_JUDGED)
        turns = torch.cat([torch.zeros(len(held_out), dtype=torch.int64), rows.ages]).argsort(stable=True).argsort()
        judged = (numbers >= 0) & (is_held | (turns < wanted))
        if not judged.any():
            return None
        evidence = ledger.total.evidence(ids, shares)
        counted = ledger.total.leaving_out(features, ids, colours, 1 - evidence)
        columns = torch.searchsorted(memory.class_ids, ids[judged])

        def fold(out: Tensor) -> Fold:
            rest = counted.leaving_out(features[out], ids[out], colours[out], evidence[out])
            plda = to_device(Plda.solve(rest, memory.class_ids, prior), prior.mean.device)
            whole = counted if by_scene else rest
            counts = torch.stack([each.counts[memory.class_ids] for each in (rest, whole)]).clamp_min(1)
            return Fold(out[judged], serials[out], rest, plda, whole, columns[out[judged]], counts)

        folds = tuple(fold(numbers == number) for number in numbers[judged].unique())
        held = tuple(each for each, is_judged in zip(held_out, judged.tolist(), strict=False) if is_judged)
        return cls(memory, held, features[judged], colours[judged], ids[judged], columns, shares[judged], folds)

    def by_fold(self, score: Callable[[Fold], Tensor]) -> Tensor:
        """`score` gives something for each of a fold's rows."""
        places = torch.cat([fold.rows.nonzero()[:, 0] for fold in self.folds])
        return torch.cat([score(fold).cpu() for fold in self.folds])[places.argsort()]


def _latest_with_copies(ledger: Ledger, held: Tensor, spread: float) -> Tensor:
    """A mask of the rows beside the `held` serials: the latest, each with its near-copies of any age."""
    serials = ledger.column(lambda page: page.serials)
    is_held = torch.isin(serials, held)
    if len(serials) <= _GROUPED:
        return ~is_held
    rows = ledger.latest(len(serials))
    firsts = copies.Likeness(rows.features, rows.colours, rows.class_ids, spread).copies()
    ages = rows.ages.scatter_reduce(0, firsts, rows.ages.masked_fill(is_held, -1), "amin")[firsts]
    return (ages <= ages.kthvalue(_GROUPED).values) & ~is_held


def _serials(samples: Sequence[Sample]) -> Tensor:
    return torch.tensor([each.serial for each in samples], dtype=torch.int64)
