"""The patch view's part of the scorer. N images of P patches with W channels, Q candidates, D kinds."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from streamalign.images import Region
from streamalign.inspection.bank import counted, oddness, peak
from streamalign.inspection.kinds import matches
from streamalign.inspection.mixing import defect_score
from streamalign.inspection.solved import PatchView
from streamalign.inspection.survey import CANDIDATE_SHARE
from streamalign.tensors import NEVER, grown, keep

_MOST_CELLS = 64  # along one side of a heat map


class Inspector(nn.Module):
    """`room` gives the rows that a buffer has for so many kinds."""

    def __init__(self, view: PatchView, side: int, region: Region | None, room: Callable[[int], int]) -> None:
        super().__init__()
        self.centres, self.standard = view.centres, torch.tensor([view.usual_oddness, view.oddness_spread])
        self.glare, self.is_taught, self.is_cut = view.glare, view.taught is not None, region is not None
        if taught := view.taught:
            rows, mixing = room(len(taught.class_ids)), taught.mixing
            self.among_patches = grown(taught.among_patches.T, rows)
            self.of_whole_images = grown(taught.of_whole_images.T, rows)
            self.offsets, self.spare = grown(taught.offsets, rows), grown(0 * taught.offsets[:, 0], rows, NEVER)
            self.finding, self.naming = mixing.finding, grown(taught.stretch * mixing.naming, rows)
            self.offset, self.trust = torch.tensor(mixing.offset), torch.tensor(mixing.trust)
        if region:
            self.to_columns, self.to_rows = (_placing(side, *region[axis::2]) for axis in (0, 1))
        keep(self)

    def forward(self, patches: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The defect scores [N], the heat maps in the same units, and logits [N, D] among the taught kinds."""
        flat, count = patches.flatten(1, 2).float(), patches.shape[1] * patches.shape[2]
        heat = (oddness(flat, self.centres) - self.standard[0]) / self.standard[1]
        scores, logits, shown = peak(heat, count), heat[:, :0], heat - self.glare
        if self.is_taught:
            along, whole = flat @ self.among_patches.T, features @ self.of_whole_images.T
            candidates = heat.topk(counted(CANDIDATE_SHARE, count)).indices[..., None].expand(-1, -1, along.shape[2])
            found = matches(along.gather(1, candidates), count, whole) + self.offsets
            each = torch.stack([along, whole[:, None].expand_as(along)], dim=-1) + self.offsets
            scores, shown = self._mixed(scores, found), self._mixed(shown, each)
            logits = (found * self.naming).sum(-1) + self.spare
        return scores, self._whole(shown.reshape(-1, *patches.shape[1:3])), logits

    def _mixed(self, odd: Tensor, found: Tensor) -> Tensor:
        return defect_score(odd, ((found * self.finding).sum(-1) + self.spare).amax(-1) + self.offset, self.trust)

    def _whole(self, heat: Tensor) -> Tensor:
        """What lies outside the region gets the lowest value inside it."""
        if not self.is_cut:
            return heat
        lowest = heat.amin((1, 2), keepdim=True)
        return lowest + self.to_rows @ (heat - lowest) @ self.to_columns.T


def _placing(side: int, start: float, end: float) -> Tensor:
    """[cells, side]: each cell of the whole image takes the mean of the patches that it overlaps."""
    cells = torch.linspace(0, 1, max(side, min(round(side / (end - start)), _MOST_CELLS)) + 1, dtype=torch.float64)
    patches = torch.linspace(start, end, side + 1, dtype=torch.float64)
    overlaps = torch.minimum(cells[1:, None], patches[1:]) - torch.maximum(cells[:-1, None], patches[:-1])
    return nn.functional.normalize(overlaps * (overlaps > 1e-9), p=1).float()
