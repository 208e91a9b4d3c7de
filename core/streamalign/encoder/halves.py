"""The two halves of an encoder: a frozen trunk, and a tail that can adapt."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from streamalign.encoder.load import EncoderSpec
from streamalign.encoder.pacing import pace

M = TypeVar("M", bound=nn.Module)


class Trunk(nn.Module):
    """uint8 pixels [N, H, W, 3] to the input of the first adapting block."""

    def __init__(self, spec: EncoderSpec, stem: nn.Module, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.stem, self.blocks = stem, nn.ModuleList(blocks)
        self.mean = nn.Buffer(255 * torch.tensor(spec.mean).view(3, 1, 1), persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(spec.std).view(3, 1, 1), persistent=False)

    def embed(self, pixels: Tensor) -> Tensor:
        """The first block's input."""
        # Row by row: a broadcast over three channels is not vectorized.
        mean, std = (each.flatten().repeat(pixels.shape[2]) for each in (self.mean, self.std))
        images = (pixels.flatten(2).float() - mean).div_(std).unflatten(2, (-1, 3))
        embedded: Tensor = self.stem(images.permute(0, 3, 1, 2))
        return embedded

    def forward(self, pixels: Tensor) -> Tensor:
        return self.stages(pixels, ())[0]

    def stages(self, pixels: Tensor, depths: Sequence[int]) -> list[Tensor]:
        """The output, then what has passed each of these numbers of blocks."""
        hidden, kept = self.embed(pixels), {}
        for depth, block in enumerate(self.blocks):
            if depth in depths:
                kept[depth] = hidden.clone()  # a block may work in place
            hidden = block(pace(hidden))
        return [hidden, *(kept.get(depth, hidden) for depth in depths)]


class Tail(nn.Module):
    """The trunk's output to features [N, d]."""

    def __init__(self, blocks: Iterable[nn.Module], pool: nn.Module) -> None:
        super().__init__()
        self.blocks, self.pool = nn.ModuleList(blocks), pool

    def forward(self, hidden: Tensor, prompts: Mapping[int, Tensor] | None = None) -> Tensor:
        hidden = hidden.float()
        for index, block in enumerate(self.blocks):
            hidden = block(pace(hidden), prompts[index]) if prompts and index in prompts else block(pace(hidden))
        features: Tensor = self.pool(hidden)
        return features.float()


def sharing_copy(module: M, copies: dict[nn.Module, nn.Module] | None = None) -> M:
    """New modules around the same tensors, so that layers can be swapped without touching the original."""
    copies = {} if copies is None else copies  # a module that is used twice stays one
    if module not in copies:
        copies[module] = new = object.__new__(type(module))
        vars(new).update(
            {name: each.copy() if isinstance(each, dict | set) else each for name, each in vars(module).items()}
        )
        new._modules = {
            name: None if child is None else sharing_copy(child, copies) for name, child in module._modules.items()
        }
    return cast(M, copies[module])
