"""Cuts any supported encoder into a trunk and a tail."""

from typing import Any, cast

import timm
import torch
from timm.layers import PatchEmbed
from torch import Tensor, nn

from streamalign.encoder import convnet, eva, vit
from streamalign.encoder.halves import Tail, Trunk
from streamalign.encoder.load import Encoder, agree
from streamalign.encoder.supported import unsupported

_CONVNET_STRIDE = 32


def split(encoder: Encoder, adapt_blocks: int, image_size: int | None = None) -> tuple[nn.Module, Trunk, Tail]:
    """The timm model, and its two halves, which share its parameters and take squares of `image_size`."""
    model, size = encoder.build(), encoder.spec.image_size
    if image_size and not takes_any_shape(model) and (fitted := whole_patches(model, image_size)) != size:
        cast(Any, model).set_input_size(img_size=(fitted, fitted))
        model, size = model.requires_grad_(False), fitted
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


def takes_any_shape(model: nn.Module) -> bool:
    """Rotary positions and unusual stems are fixed to one size when the model is cut."""
    if isinstance(model, timm.models.VisionTransformer):
        return type(model.patch_embed) is PatchEmbed
    return not isinstance(model, timm.models.Eva)


def stride(model: nn.Module) -> int:
    """The pixels along a side of one token, or of one cell of a ConvNet's last map."""
    is_transformer = isinstance(model, timm.models.VisionTransformer | timm.models.Eva)
    return int(cast(Any, model).patch_embed.feat_ratio()) if is_transformer else _CONVNET_STRIDE


def whole_patches(model: nn.Module, size: int) -> int:
    return stride(model) * max(1, round(size / stride(model)))


def _cut(model: nn.Module, probe: Tensor) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    if isinstance(model, timm.models.VisionTransformer):
        return vit.cut(model)
    return eva.cut(model, probe) if isinstance(model, timm.models.Eva) else convnet.cut(model, probe)
