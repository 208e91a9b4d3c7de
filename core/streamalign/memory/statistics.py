"""The memory's sufficient statistics, in float64. C classes, d features."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from streamalign.tensors import grown


@dataclass(frozen=True)
class Statistics:
    seen: Tensor  # [C] samples learned
    counts: Tensor  # [C] the weight of evidence: `seen`, until the cap fades it
    means: Tensor  # [C, d]
    scatter: Tensor  # [d, d] pooled around each class's own mean

    @classmethod
    def empty(cls, width: int) -> "Statistics":
        zeros = torch.zeros(width, width, dtype=torch.float64)
        return cls(torch.zeros(0, dtype=torch.int64), zeros[0, :0], zeros[:0], zeros)

    def padded(self, classes: int) -> "Statistics":
        """A copy with rows for at least this many classes."""
        return Statistics(
            grown(self.seen, classes), grown(self.counts, classes), grown(self.means, classes), self.scatter
        )

    def added(self, features: Tensor, class_ids: Tensor, cap: int) -> "Statistics":
        """Chan's pairwise update. A class that would pass `cap` first fades what it had."""
        ids, rows, added = class_ids.unique(return_inverse=True, return_counts=True)
        features = features.double()
        batch_means = features.new_zeros(len(ids), features.shape[1]).index_add(0, rows, features) / added[:, None]
        new = self.padded(int(ids[-1]) + 1)
        kept = torch.minimum(new.counts[ids], (cap - added).clamp_min(0))
        fade = 1 - (new.counts[ids] - kept).sum() / new.counts.sum().clamp_min(1)
        total, shift = kept + added, batch_means - new.means[ids]
        spread = torch.cat([features - batch_means[rows], shift * (kept * added / total).sqrt()[:, None]])
        new.seen[ids] += added
        new.counts[ids] = total
        new.means[ids] += shift * (added / total)[:, None]
        return replace(new, scatter=fade * self.scatter + spread.T @ spread)

    def leaving_out(self, features: Tensor, class_ids: Tensor) -> "Statistics":
        """As if these learned samples had not come. Past the cap, each counts as much as an average one."""
        gone = Statistics.empty(features.shape[1]).added(features, class_ids, len(features)).padded(len(self.seen))
        taken = gone.counts * self.counts / self.seen.clamp_min(1)
        left = self.counts - taken
        shift = (self.means - gone.means) * (taken / left.clamp_min(1))[:, None]
        between = (self.means + shift - gone.means) * (taken * left / self.counts.clamp_min(1)).sqrt()[:, None]
        scatter = self.scatter - self.counts.sum() / self.seen.sum() * (gone.scatter + between.T @ between)
        return Statistics(self.seen - gone.seen, left, self.means + shift, scatter)

    def merged(self, source: int, target: int) -> "Statistics":
        new = self.padded(max(source, target) + 1)
        share = new.counts[source] / (new.counts[source] + new.counts[target]).clamp_min(1)
        shift = new.means[source] - new.means[target]
        scatter = self.scatter + share * new.counts[target] * torch.outer(shift, shift)
        new.means[target] += share * shift
        new.counts[target] += new.counts[source]
        new.seen[target] += new.seen[source]
        new.seen[source], new.counts[source], new.means[source] = 0, 0, 0
        return replace(new, scatter=scatter)

    def without(self, class_id: int) -> "Statistics":
        """The pooled scatter cannot give one class back, so it shrinks by that class's share."""
        new = self.padded(class_id + 1)
        share = new.counts[class_id] / new.counts.sum().clamp_min(1)
        new.seen[class_id], new.counts[class_id], new.means[class_id] = 0, 0, 0
        return replace(new, scatter=(1 - share) * self.scatter)
