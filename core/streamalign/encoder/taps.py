"""Patch tokens from three depths of a trunk: early ones see texture, and late ones structure."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign.encoder.halves import Trunk

_EARLY_DEPTH = 0.4  # of the late one
_COARSEST_STRIDE = 16  # pixels
_WIDEST = 576


class Taps(nn.Module):
    """The trunk's stages at `depths`, to patches [N, side, side, width] of unit length.

    The stages' channels are added up in `width` bins with fixed random signs, which nearly keeps the angles.
    """

    def __init__(self, model: nn.Module, trunk: Trunk, blank: Tensor) -> None:
        super().__init__()
        self._prefix: int = getattr(model, "num_prefix_tokens", 0)
        self._channels_last = getattr(model, "output_fmt", None) == "NHWC"
        shapes = [self._grid(stage).shape for stage in trunk.stages(blank, range(len(trunk.blocks) + 1))[1:]]
        sides = [shape[1] for shape in shapes]
        # A ConvNet's last maps are too coarse to say where a defect is, and its texture lies one scale above those.
        fine_enough = min(sides[0], blank.shape[1] // _COARSEST_STRIDE)
        late = max(depth for depth, side in enumerate(sides) if side >= fine_enough)
        early = max((depth for depth in range(1, late) if sides[depth] > sides[late]), default=None)
        early = early or round(_EARLY_DEPTH * late)
        self.depths, self.side = (early, (early + late + 1) // 2, late), sides[late]
        channels = sum(shapes[depth][-1] for depth in self.depths)
        self.width = min(channels + channels % 2, _WIDEST)
        signs = 2.0 * torch.randint(2, (channels,), generator=torch.Generator().manual_seed(0)) - 1
        pooling = functional.adaptive_avg_pool1d(torch.eye(sides[early]), self.side)
        self.signs = nn.Buffer(signs.to(blank.device), persistent=False)
        self.pooling = nn.Buffer(pooling.to(blank.device), persistent=False)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        grids = [self._pooled(self._grid(stage.float())) for stage in stages]
        signed = torch.cat([functional.layer_norm(grid, grid.shape[-1:]) for grid in grids], dim=-1) * self.signs
        bins = functional.pad(signed, (0, -len(self.signs) % self.width)).unflatten(-1, (-1, self.width))
        return functional.normalize(bins.sum(-2), dim=-1)

    def _grid(self, stage: Tensor) -> Tensor:
        if stage.dim() == 4:
            return stage if self._channels_last else stage.permute(0, 2, 3, 1)
        side = math.isqrt(stage.shape[1] - self._prefix)
        return stage[:, self._prefix :].reshape(-1, side, side, stage.shape[-1])

    def _pooled(self, grid: Tensor) -> Tensor:
        """Adaptive average pooling as two products, which ONNX has for any pair of sizes."""
        if grid.shape[1] == self.side:
            return grid
        return (self.pooling.T @ (self.pooling.T @ grid).transpose(1, 2)).transpose(1, 2)
