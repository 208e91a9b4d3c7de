"""Finds groups of samples with one mistake, which pull their class toward them and so vouch for each other.

N samples, G groups, C classes, d features.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.memory.ledger import Page
from streamalign.memory.plda import Plda
from streamalign.memory.solved import Memory
from streamalign.tensors import rank_in_class

_STRAY_RATIO = 0.5  # of a group's squared distances, to another class and to the rest of its own
_CHANCE = 0.25  # the share of its expected noise by which a squared distance may exceed it
_MOST_GROUPS, _NOISE_SAMPLES, _ROUNDS = 1000, 512, 3


@dataclass(frozen=True)
class _Groups:
    numbers: Tensor  # [G] as the samples have them
    columns: Tensor  # [G]
    counts: Tensor  # [G] faded as their classes are
    means: Tensor  # [G, d] of the features

    def __getitem__(self, rows: Tensor) -> "_Groups":
        return _Groups(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True)
class Sorting:
    """A memory in which each stray group is a class of its own, after the C real ones."""

    rows: Page
    classes: int
    weights: Tensor  # [N] 1, until the cap fades a sample
    plda: Plda
    homes: Tensor  # [N] each sample's column in that memory
    likely: Tensor  # [N] the column that its group looks like, or else its own

    @classmethod
    def by_batch(cls, rows: Page, columns: Tensor, memory: Memory) -> "Sorting":
        """The groups are the samples of one class in one batch."""
        classes, totals = len(memory.class_ids), memory.plda.counts[columns]
        numbers = (rows.versions * classes + columns).unique(return_inverse=True)[1]
        later = rank_in_class(columns.flip(0)).flip(0)
        later = later.scatter_reduce(0, numbers, later, "amin", include_self=False)[numbers]
        weights = (-torch.minimum(later, memory.seen[columns] - totals) / totals).exp()
        return cls(rows, classes, weights, memory.plda, columns, columns).refined(torch.arange(len(rows)), numbers)

    def refined(self, members: Tensor, keys: Tensor) -> "Sorting":
        """Set apart what is stray among the rows `members`. Those of one group have the same key and home."""
        numbers, plda = keys.unique(return_inverse=True)[1], self.plda
        groups, homes, likely = self._groups(members, numbers), self.homes.clone(), self.likely.clone()
        for _ in range(_ROUNDS):  # a mistake that was made in several batches shows a few at a time
            partners = (
                _strays(groups, plda, self.classes, _noise(self.rows, homes, plda)) if len(groups.numbers) else {}
            )
            if not partners:
                break
            for home, (at, partner) in enumerate(partners.items(), len(plda.counts)):
                stray = members[numbers == groups.numbers[at]]
                homes[stray], likely[stray] = home, partner
            chosen = groups[torch.tensor(list(partners))]
            plda, groups = _set_apart(chosen, plda), groups[~torch.isin(groups.numbers, chosen.numbers)]
        return replace(self, plda=plda, homes=homes, likely=likely)

    def _groups(self, members: Tensor, numbers: Tensor) -> _Groups:
        """Those that weigh most in their classes."""
        sizes, counts = numbers.bincount(), numbers.bincount(self.weights[members]).float()
        columns = torch.zeros_like(sizes).scatter(0, numbers, self.homes[members])
        totals = self.plda.counts[columns]
        order = (counts / totals).argsort(descending=True, stable=True)
        order = order[((counts > 1) & (totals - counts >= 1))[order]][:_MOST_GROUPS]
        kept = torch.isin(numbers, order)
        sums = self.rows.features.new_zeros(len(sizes), self.rows.features.shape[1])
        sums.index_add_(0, numbers[kept], self.rows.features[members[kept]])
        return _Groups(order, columns[order], counts[order], sums[order] / sizes[order, None])


def _noise(rows: Page, columns: Tensor, plda: Plda) -> float:
    """The usual squared distance from a new sample to its class's true mean."""
    some = slice(None, None, len(rows) // _NOISE_SAMPLES + 1)
    counts = plda.counts[columns[some]]
    squares = (plda.project(rows.features[some]) - plda.means[columns[some]]).square().sum(1)
    squares = (squares * counts / (counts - 1))[counts > 1]
    return float((squares / (1 - plda.leverage * squares).clamp_min(0.02)).median())


def _strays(groups: _Groups, plda: Plda, classes: int, noise: float) -> dict[int, int]:
    """The places of groups that lie much nearer to another class than to the rest of their own, and those classes."""
    means, counts = plda.project(groups.means), plda.counts[groups.columns]
    others = (counts - groups.counts).clamp_min(1)
    gap = (means - plda.means[groups.columns]) * (counts / others)[:, None]
    # The gap itself has widened the within-class covariance by vᵀv, which Sherman–Morrison takes out again.
    v = gap * (plda.leverage * groups.counts * others / counts).sqrt()[:, None]
    rest = (1 - v.square().sum(1)).clamp_min(0.02)
    along = (means * v).sum(1, keepdim=True) - v @ plda.means.T
    to_classes = torch.cdist(means, plda.means) ** 2 + along**2 / rest[:, None]
    to_classes -= noise * (1 / groups.counts[:, None] + 1 / plda.counts)
    to_partner, partners = to_classes.scatter(1, groups.columns[:, None], math.inf)[:, :classes].min(1)
    by_chance = noise * (1 / groups.counts + 1 / others)
    to_own = gap.square().sum(1) / rest - by_chance
    ratios = torch.where(to_own > _CHANCE * by_chance, to_partner / to_own, math.inf)
    # Beside many wrong samples the right ones look stray too, so a class gives up only its clearest mistake.
    chosen, mistakes, left = {}, dict[int, int](), plda.counts.clone()
    for at in ratios.argsort(stable=True)[: int((ratios < _STRAY_RATIO).sum())].tolist():
        column, partner = int(groups.columns[at]), int(partners[at])
        if mistakes.setdefault(column, partner) == partner and left[column] - groups.counts[at] >= 1:
            left[column] -= groups.counts[at]
            chosen[at] = partner
    return chosen


def _set_apart(groups: _Groups, plda: Plda) -> Plda:
    """The memory, had each group been a class of its own."""
    apart = plda.project(groups.means)
    left = plda.counts.index_add(0, groups.columns, -groups.counts)
    sums = (plda.counts[:, None] * plda.means).index_add(0, groups.columns, -groups.counts[:, None] * apart)
    counts, means = torch.cat([left, groups.counts]), torch.cat([sums / left[:, None], apart])
    spread = (means - torch.cat([plda.means, plda.means[groups.columns]])) * counts.sqrt()[:, None]
    within = torch.eye(len(plda.psi)) - plda.leverage * spread.T @ spread
    variances, axes = torch.linalg.eigh(within)
    whiten = axes * variances.clamp_min(0.02).rsqrt()
    psi, rotation = torch.linalg.eigh(whiten.T * plda.psi @ whiten)
    turn = whiten @ rotation
    return replace(plda, basis=plda.basis @ turn, psi=psi, counts=counts, means=means @ turn)
