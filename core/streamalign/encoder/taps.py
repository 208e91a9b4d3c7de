"""What inspection reads of an image: for each patch, tokens from three depths of the trunk, and its plain appearance.

Early tokens see texture, and late ones structure. Encoders are trained to overlook colour, contrast and focus.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign.encoder.halves import Trunk
from streamalign.tensors import pooled

APPEARANCE = 6  # the last channels of a patch: mean red, green and blue, its fine and coarse edges, and their height
_EARLY_DEPTH = 0.4  # of the late one
_COARSEST_STRIDE = 16  # pixels
_WIDTHS = ((400, 576), (1400, 288), (math.inf, 192))  # up to so many patches, so that enough images can be kept


class Taps(nn.Module):
    """The trunk's stages at `depths`, to tokens [N, rows, columns, width] of unit length.

    The stages' channels are added up in `width` bins with fixed random signs, which nearly keeps the angles.
    """

    def __init__(self, model: nn.Module, trunk: Trunk, blank: Tensor, step: int, patches: int) -> None:
        super().__init__()
        self._prefix: int = getattr(model, "num_prefix_tokens", 0)
        self._channels_last, self._step = getattr(model, "output_fmt", None) == "NHWC", step
        shapes = [self._grid(stage, blank).shape for stage in trunk.stages(blank, range(len(trunk.blocks) + 1))[1:]]
        sides = [shape[1] for shape in shapes]
        # A ConvNet's last maps are too coarse to say where a defect is, and its texture lies one scale above those.
        fine_enough = min(sides[0], blank.shape[1] // _COARSEST_STRIDE)
        late = max(depth for depth, side in enumerate(sides) if side >= fine_enough)
        early = max((depth for depth in range(1, late) if sides[depth] > sides[late]), default=None)
        early = early or round(_EARLY_DEPTH * late)
        self.depths = (early, (early + late + 1) // 2, late)
        channels = sum(shapes[depth][-1] for depth in self.depths)
        self.width = min(channels + channels % 2, next(width for most, width in _WIDTHS if patches <= most))
        signs = 2.0 * torch.randint(2, (channels,), generator=torch.Generator().manual_seed(0)) - 1
        self.signs = nn.Buffer(signs.to(blank.device), persistent=False)

    def forward(self, stages: Sequence[Tensor], pixels: Tensor) -> Tensor:
        *finer, late = (self._grid(stage.float(), pixels) for stage in stages)
        grids = [*(grid if grid.shape[1] == late.shape[1] else pooled(grid, *late.shape[1:3]) for grid in finer), late]
        signed = torch.cat([functional.layer_norm(grid, grid.shape[-1:]) for grid in grids], dim=-1) * self.signs
        bins = functional.pad(signed, (0, -len(self.signs) % self.width)).unflatten(-1, (-1, self.width))
        return functional.normalize(bins.sum(-2), dim=-1)

    def _grid(self, stage: Tensor, pixels: Tensor) -> Tensor:
        if stage.dim() == 4:
            return stage if self._channels_last else stage.permute(0, 2, 3, 1)
        return torch.unflatten(stage[:, self._prefix :], 1, [side // self._step for side in pixels.shape[1:3]])


def with_appearance(tokens: Tensor, pixels: Tensor) -> Tensor:
    """Patches in fp16: the tokens, and then APPEARANCE channels from 0 to 1."""
    with torch.autocast(pixels.device.type, enabled=False):
        colours = pixels.float() / 255
        grey = colours @ colours.new_full((3, 1), 1 / 3)
        grid = tokens.shape[1:3]
        down, across = _edges(grey, *grid), _edges(grey.transpose(1, 2), *grid[::-1]).transpose(1, 2)
        fine, coarse, squares = ((down + across) / 2).split(1, dim=-1)
        height = squares / coarse.clamp_min(1e-6)  # the same for one edge as for many
        return torch.cat([tokens.float(), pooled(colours, *grid), fine, coarse, height], dim=-1).half()


def _edges(grey: Tensor, rows: int, columns: int) -> Tensor:
    """Down each patch, the mean of the bends, which a blur takes away first, of the slopes, and of their squares."""
    bends, slopes = (grey[:, 4:] - 2 * grey[:, 2:-2] + grey[:, :-4]).abs(), (grey[:, 4:] - grey[:, :-4]).abs()
    return torch.cat([pooled(each, rows, columns) for each in (bends, slopes, slopes * slopes)], dim=-1)
