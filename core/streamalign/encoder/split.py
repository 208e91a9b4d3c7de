"""Cuts any supported encoder into a trunk and a tail."""

import timm
import torch
from torch import nn

from streamalign.encoder import convnet, vit
from streamalign.encoder.halves import Tail, Trunk
from streamalign.encoder.load import Encoder
from streamalign.errors import ConfigError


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
