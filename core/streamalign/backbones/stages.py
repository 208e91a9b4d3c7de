"""Any supported encoder as a trunk and a tail."""

import copy
from collections.abc import Iterable, Mapping
from typing import TypeVar

import timm
import torch
from torch import Tensor, nn

from streamalign.backbones import convnet, vit
from streamalign.backbones.encoder import Encoder, EncoderSpec
from streamalign.backbones.pacing import pace
from streamalign.errors import ConfigError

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
        embedded: Tensor = self.stem((pixels.permute(0, 3, 1, 2) - self.mean) / self.std)
        return embedded

    def forward(self, pixels: Tensor) -> Tensor:
        hidden = self.embed(pixels)
        for block in self.blocks:
            hidden = block(pace(hidden))
        return hidden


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


def sharing_copy(module: M) -> M:
    """New modules around the same tensors, so that layers can be swapped without touching the original."""
    return copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})


def split(encoder: Encoder, adapt_blocks: int) -> tuple[nn.Module, Trunk, Tail]:
    """The timm model, and its two halves, which share its parameters."""
    model, size = encoder.build(), encoder.spec.image_size
    pixels = torch.randint(256, (1, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    probe = Trunk(encoder.spec, nn.Identity(), [])(pixels)
    try:
        is_vit = isinstance(model, timm.models.VisionTransformer)
        stem, blocks, pool = vit.cut(model) if is_vit else convnet.cut(model, probe)
        frozen = max(len(blocks) - adapt_blocks, 0)
        trunk, tail = Trunk(encoder.spec, stem, blocks[:frozen]).eval(), Tail(blocks[frozen:], pool).eval()
        expected = model(probe)
        if (tail(trunk(pixels)) - expected).norm() > 1e-3 * expected.norm():
            raise ConfigError("its two halves do not give the whole model's features")
    except Exception as error:  # an unknown architecture can fail in any way when its parts are called alone
        raise ConfigError(f"{encoder.spec.source} is not supported: {error}; use a timm ViT or ConvNet") from error
    return model, trunk, tail
