"""A timm VisionTransformer as stem, blocks and pooling. N images, T tokens, d channels."""

import copy
from typing import Any

import torch
from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from streamalign.encoder.halves import sharing_copy


class Stem(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.front = copy.copy(model)
        self.front._modules = {name: getattr(model, name) for name in ("patch_embed", "pos_drop", "norm_pre")}
        if type(model.patch_embed) is PatchEmbed:
            self.front.patch_embed = sharing_copy(model.patch_embed)
            self.front.patch_embed.proj = _PatchProduct(model.patch_embed.proj)
        self._size, self._grid = tuple(model.patch_embed.img_size), tuple(model.patch_embed.grid_size)
        self.takes_any_shape = type(model.patch_embed) is PatchEmbed

    def forward(self, images: Tensor) -> Tensor:
        is_own = not self.takes_any_shape or (not torch.compiler.is_exporting() and images.shape[2:] == self._size)
        placed = self.front._pos_embed(self.front.patch_embed(images)) if is_own else self._stretched(images)
        tokens: Tensor = self.front.norm_pre(placed)
        return tokens

    def _stretched(self, images: Tensor) -> Tensor:
        """With the position embeddings resized to these images' grid."""
        embed, prefix = self.front.patch_embed, self.front.num_prefix_tokens
        patches = embed.proj(images)
        blank = torch.zeros(1, *self._grid, patches.shape[1], device=images.device)
        own = self.front._pos_embed(blank if self.front.dynamic_img_size else blank.flatten(1, 2))
        positions = own[:, prefix:].mT.unflatten(2, self._grid)
        positions = functional.interpolate(positions, size=patches.shape[2:], mode="bicubic")
        tokens = embed.norm(patches.flatten(2).mT) + positions.flatten(2).mT
        return torch.cat([own[:, :prefix].expand(images.shape[0], -1, -1), tokens], dim=1)


class _PatchProduct(nn.Module):
    """A convolution whose windows do not overlap is one matrix product, which is several times faster."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, images: Tensor) -> Tensor:
        weight, (height, width) = self.convolution.weight, self.convolution.kernel_size
        rows, columns = images.shape[2] // height, images.shape[3] // width
        patches = images[..., : rows * height, : columns * width].unflatten(3, (-1, width)).unflatten(2, (-1, height))
        patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3)
        return functional.linear(patches, weight.flatten(1), self.convolution.bias).permute(0, 3, 1, 2)


class AttentionBlock(nn.Module):
    """timm's block with two additions: prefix prompts, and computing the class token alone."""

    def __init__(self, block: Any, class_token_only: bool) -> None:
        super().__init__()
        self.block, self.class_token_only = block, class_token_only
        self.folds = class_token_only and isinstance(block.attn.k_norm, nn.Identity)

    def forward(self, tokens: Tensor, prompt: Tensor | None = None) -> Tensor:
        """`prompt` [N, 2, P, d] adds P keys and values."""
        block, attention, normed = self.block, self.block.attn, self.block.norm1(tokens)
        mixed = self._attend_from_class_token(normed) if self.folds and prompt is None else self._attend(normed, prompt)
        tokens = tokens[:, : mixed.shape[1]] + block.ls1(attention.proj(attention.norm(mixed)))
        result: Tensor = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        return result

    def _attend(self, tokens: Tensor, prompt: Tensor | None) -> Tensor:
        attention = self.block.attn
        heads = (attention.num_heads, attention.head_dim)
        query, key, value = attention.qkv(tokens).unflatten(-1, (3, *heads)).permute(2, 0, 3, 1, 4)
        query, key = attention.q_norm(query[:, :, :1] if self.class_token_only else query), attention.k_norm(key)
        if prompt is not None:
            keys, values = prompt.to(value.dtype).unflatten(-1, heads).permute(1, 0, 3, 2, 4)
            key, value = torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)

    def _attend_from_class_token(self, tokens: Tensor) -> Tensor:
        """With one query, no token needs a key or a value: q·(x W_k) = (q W_kᵀ)·x, and Σ a (x W_v) = (Σ a x) W_v."""
        attention = self.block.attn
        heads = (3, attention.num_heads, attention.head_dim)
        to_query, to_key, to_value = attention.qkv.weight.unflatten(0, heads)
        query_bias, _, value_bias = (0, 0, 0) if attention.qkv.bias is None else attention.qkv.bias.view(heads)
        query = torch.einsum("nd,hed->nhe", tokens[:, 0], to_query) + query_bias
        shares = (torch.einsum("nhe,hed->nhd", query * attention.scale, to_key) @ tokens.mT).softmax(-1)
        return (torch.einsum("nhd,hed->nhe", shares @ tokens, to_value) + value_bias).flatten(1)[:, None]


class Pool(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.norm, self.attn_pool, self.fc_norm = model.norm, model.attn_pool, model.fc_norm
        self.by_class_token = _by_class_token(model)
        self.tokens_first = 0 if getattr(model, "pool_include_prefix", False) else model.num_prefix_tokens

    def forward(self, tokens: Tensor) -> Tensor:
        if self.by_class_token:
            pooled = self.norm(tokens[:, 0])
        else:
            patches = self.norm(tokens[:, self.tokens_first :])
            pooled = patches.mean(1) if self.attn_pool is None else self.attn_pool(patches)
        features: Tensor = self.fc_norm(pooled)
        return features


def cut(model: Any) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    blocks = [
        AttentionBlock(block, _by_class_token(model) and block is model.blocks[-1]) if _is_plain(block) else block
        for block in model.blocks
    ]
    return Stem(model), blocks, Pool(model)


def _by_class_token(model: Any) -> bool:
    return model.global_pool == "token" and model.attn_pool is None


def _is_plain(block: Any) -> bool:
    return type(block) is Block and type(block.attn) is Attention and getattr(block.attn, "gate", None) is None
