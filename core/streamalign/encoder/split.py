"""Cuts any supported encoder into a trunk and a tail."""

import timm
import torch
from torch import Tensor, nn

from streamalign.encoder import convnet, eva, vit
from streamalign.encoder.halves import Tail, Trunk
from streamalign.encoder.load import Encoder, agree
from streamalign.encoder.supported import unsupported


def split(encoder: Encoder, adapt_blocks: int) -> tuple[nn.Module, Trunk, Tail]:
    """The timm model, and its two halves, which share its parameters."""
    model, size = encoder.build(), encoder.spec.image_size
    pixels = torch.randint(256, (1, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    probe = Trunk(encoder.spec, nn.Identity(), [])(pixels)
    refusal = unsupported(encoder.spec.source, f"it is a {type(model).__name__}, whose blocks cannot be run apart")
    try:
        stem, blocks, pool = _cut(model, probe)
        frozen = max(len(blocks) - adapt_blocks, 0)
        trunk, tail = Trunk(encoder.spec, stem, blocks[:frozen]).eval(), Tail(blocks[frozen:], pool).eval()
        features, expected = tail(trunk(pixels)), model(probe)
    except Exception as error:  # an unknown architecture can fail in any way when its parts are called alone
        raise refusal from error
    if not agree(features, expected):
        raise refusal
    return model, trunk, tail


def _cut(model: nn.Module, probe: Tensor) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    if isinstance(model, timm.models.VisionTransformer):
        return vit.cut(model)
    return eva.cut(model, probe) if isinstance(model, timm.models.Eva) else convnet.cut(model, probe)
