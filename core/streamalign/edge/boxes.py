"""The end of an inspection model's ONNX graph: the regions that `Inspection.regions` finds, in tensor operations."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign.config import LearningConfig
from streamalign.inspection import regions
from streamalign.marks import WHOLE
from streamalign.tensors import NEVER


class Boxes(nn.Module):
    """To [N, MOST, 6]: left, top, right, bottom, area and score, the worst first. Spare rows are zero."""

    def __init__(self, threshold: float, config: LearningConfig) -> None:
        super().__init__()
        self.threshold, self.least_area, self.frame = threshold, config.min_defect_area, config.region or WHOLE

    def forward(self, heat: Tensor, faults: Tensor, score: Tensor) -> Tensor:
        hottest, is_first = heat.amax((1, 2))[:, None], torch.arange(regions.MOST) == 0
        least_share = torch.tensor(max(self.least_area / regions.area_of(self.frame), 1e-9))
        is_faint = ~regions.has_region(heat > self.threshold, least_share)[:, None]
        found = self._above(heat, torch.where(is_faint, regions.NEAR_THE_PEAK * hottest, self.threshold))
        peaks = found[..., -1]
        stands_out = is_first & (hottest > self.threshold / 2) & (peaks > NEVER / 2)
        counts = stands_out | (~is_faint & (peaks > self.threshold + regions.MARGIN))
        is_whole = ~counts[:, :1] | (faults[:, 1:].amax(1, keepdim=True) > self.threshold)
        whole = torch.tensor([*self.frame, regions.area_of(self.frame)])
        places = torch.where(is_whole[..., None], whole, found[..., :-1])
        rows = torch.cat([places, torch.where(is_whole | is_faint, score[:, None], peaks)[..., None]], dim=-1)
        return rows * ((is_first | (counts & ~is_whole)) & (score[:, None] > self.threshold))[..., None]

    def _above(self, heat: Tensor, level: Tensor) -> Tensor:
        above, ones, (left, top, right, bottom) = heat > level[..., None], torch.ones_like(heat), self.frame
        pieces, columns, rows = regions.pieces_of(above), ones.cumsum(2), ones.cumsum(1)
        width, height = (right - left) / ones.sum(2, keepdim=True), (bottom - top) / ones.sum(1, keepdim=True)
        edges = (-left - (columns - 1) * width, -top - (rows - 1) * height, left + columns * width, top + rows * height)
        values = torch.stack([*edges, heat], dim=-1).flatten(1, 2)
        most = values.scatter_reduce(1, pieces[..., None].expand_as(values), values, "amax")
        areas = regions.area_of(self.frame) * regions.shares_of(pieces, above)[..., None]
        peaks = most[..., 4:].where((areas > 0) & (areas >= self.least_area), NEVER)
        found = torch.cat([-most[..., :2], most[..., 2:4], areas, peaks], dim=-1)
        found = functional.pad(found, (0, 0, 0, regions.MOST), value=NEVER)
        return found.gather(1, found[..., -1].topk(regions.MOST).indices[..., None].expand(-1, -1, 6))
