"""A timm Eva (EVA-02, DINOv3, Perception Encoder) as stem, blocks and pooling."""

import copy
from typing import Any

from torch import Tensor, nn


class Stem(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.front = _part(model, "patch_embed", "pos_drop", "norm_pre")
        self.front.rope = self.front.patch_drop = None

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.front.norm_pre(self.front._pos_embed(self.front.patch_embed(images))[0])
        return tokens


class RotaryBlock(nn.Module):
    """timm's block with its rotary positions, which are fixed since the image size is."""

    def __init__(self, block: Any, rope: Tensor | None) -> None:
        super().__init__()
        self.block = block
        self.register_buffer("rope", rope, persistent=False)
        block.attn.qkv_bias_separate = True  # or it reads qkv's weight, and skips the layer with its adapter

    def forward(self, tokens: Tensor) -> Tensor:
        result: Tensor = self.block(tokens, rope=self.rope)
        return result


class Pool(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.back = _part(model, "norm", "attn_pool", "fc_norm", "head_drop")
        self.back._parameters = {}  # the stem's

    def forward(self, tokens: Tensor) -> Tensor:
        features: Tensor = self.back.forward_head(self.back.norm(tokens), pre_logits=True)
        return features


def cut(model: Any, probe: Tensor) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    _, rope = model._pos_embed(model.patch_embed(probe))
    ropes = list(rope) if getattr(model, "rope_mixed", False) else [rope] * len(model.blocks)
    return Stem(model), [RotaryBlock(*pair) for pair in zip(model.blocks, ropes, strict=True)], Pool(model)


def _part(model: Any, *names: str) -> Any:
    """The model's methods around some of its children."""
    part = copy.copy(model)
    part._modules = {name: child for name, child in model.named_children() if name in names}
    return part
