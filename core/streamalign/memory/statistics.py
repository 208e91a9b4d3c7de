"""The memory's sufficient statistics, in float64. C classes, d features."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from streamalign.encoder.colours import HUES
from streamalign.tensors import grown

_LEAST_LEFT = 0.1


@dataclass(frozen=True)
class Statistics:
    seen: Tensor  # [C] samples learned
    counts: Tensor  # [C] the weight of evidence: `seen`, until the cap fades it
    means: Tensor  # [C, d]
    scatter: Tensor  # [d, d] pooled around each class's own mean
    colours: "Statistics | None" = None  # the same of the samples' hues

    @classmethod
    def empty(cls, width: int) -> "Statistics":
        zeros = torch.zeros(width, width, dtype=torch.float64)
        return cls(torch.zeros(0, dtype=torch.int64), zeros[0, :0], zeros[:0], zeros)

    def padded(self, classes: int) -> "Statistics":
        """A copy with rows for at least this many classes."""
        seen, counts, means = (grown(each, classes) for each in (self.seen, self.counts, self.means))
        return replace(self, seen=seen, counts=counts, means=means)

    def added(self, features: Tensor, class_ids: Tensor, cap: int, colours: Tensor | None = None) -> "Statistics":
        """Chan's pairwise update. A class that would pass `cap` first fades what it had."""
        # In NumPy, since most of these arrays are so small that a call costs more than its arithmetic.
        order = class_ids.numpy().argsort(stable=True)
        ids, starts, added = np.unique(class_ids.numpy()[order], return_index=True, return_counts=True)
        rows, new = features.numpy()[order].astype(np.float64), self.padded(int(ids[-1]) + 1)
        seen, counts, means = (each.numpy() for each in (new.seen, new.counts, new.means))
        batch_means = np.add.reduceat(rows, starts) / added[:, None]
        kept = np.minimum(counts[ids], np.maximum(cap - added, 0))
        fade = 1 - float((counts[ids] - kept).sum() / max(counts.sum(), 1))
        total, shift = kept + added, batch_means - means[ids]
        parts = rows - batch_means.repeat(added, 0), shift * np.sqrt(kept * added / total)[:, None]
        spread = torch.cat([*map(torch.from_numpy, parts)])
        seen[ids] += added
        counts[ids] = total
        means[ids] += shift * (added / total)[:, None]
        if colours is not None and (hues := colours[:, HUES]).numel():
            new = replace(new, colours=(self.colours or Statistics.empty(hues.shape[1])).added(hues, class_ids, cap))
        return replace(new, scatter=torch.addmm(self.scatter, spread.T, spread, beta=fade))

    def leaving_out(
        self, features: Tensor, class_ids: Tensor, colours: Tensor | None = None, shares: Tensor | None = None
    ) -> "Statistics":
        """As if these learned samples, or these `shares` of them, had not come.

        Past the cap, each counts as much as an average one. With `shares`, `seen` becomes a weight too.
        """
        shares = torch.ones_like(class_ids) if shares is None else shares
        if not (rows := shares > 0).any():
            return self
        hues = self.colours
        if hues and colours is not None:
            hues = hues.leaving_out(colours[:, HUES], class_ids, None, shares)
        kind = torch.float64 if shares.is_floating_point() else self.seen.dtype
        features, class_ids, shares = features[rows].double(), class_ids[rows], shares[rows, None].double()
        counts = class_ids.bincount(shares[:, 0], len(self.seen))
        means = torch.zeros_like(self.means).index_add_(0, class_ids, shares * features)
        means /= counts.clamp_min(1e-9)[:, None]
        taken = counts * self.counts / self.seen.clamp_min(1)
        left = self.counts - taken
        shift = (self.means - means) * (taken / left.clamp_min(_LEAST_LEFT))[:, None]
        between = (self.means + shift - means) * (taken * left / self.counts.clamp_min(1)).clamp_min(0).sqrt()[:, None]
        within = (features - means[class_ids]) * shares.sqrt()
        scatter = self.scatter - self.counts.sum() / self.seen.sum() * (within.T @ within + between.T @ between)
        if self._has_faded.any():  # a faded sample may have left less than was taken out for it
            scatter = _not_negative(scatter)
        return Statistics(self.seen - counts.to(kind), left, self.means + shift, scatter, hues)

    @property
    def _has_faded(self) -> Tensor:
        return self.counts < self.seen - 0.5

    def evidence(self, class_ids: Tensor, shares: Tensor) -> Tensor:
        """Near-copies count in full past the cap: each has faded by its age, so most of a class cannot be taken out."""
        return shares.masked_fill(self._has_faded[class_ids], 1)

    def merged(self, source: int, target: int) -> "Statistics":
        new = self.padded(max(source, target) + 1)
        share = new.counts[source] / (new.counts[source] + new.counts[target]).clamp_min(1)
        shift = new.means[source] - new.means[target]
        scatter = self.scatter + share * new.counts[target] * torch.outer(shift, shift)
        new.means[target] += share * shift
        new.counts[target] += new.counts[source]
        new.seen[target] += new.seen[source]
        new.seen[source], new.counts[source], new.means[source] = 0, 0, 0
        return replace(new, scatter=scatter, colours=self.colours and self.colours.merged(source, target))

    def without(self, class_id: int) -> "Statistics":
        """The pooled scatter cannot give one class back, so it shrinks by that class's share."""
        new = self.padded(class_id + 1)
        share = new.counts[class_id] / new.counts.sum().clamp_min(1)
        new.seen[class_id], new.counts[class_id], new.means[class_id] = 0, 0, 0
        return replace(new, scatter=(1 - share) * self.scatter, colours=self.colours and self.colours.without(class_id))


def _not_negative(scatter: Tensor) -> Tensor:
    if not torch.linalg.cholesky_ex(scatter).info:
        return scatter
    values, vectors = torch.linalg.eigh(scatter)
    positive: Tensor = vectors * values.clamp_min(0) @ vectors.T
    return positive
