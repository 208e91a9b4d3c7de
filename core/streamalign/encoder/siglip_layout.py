"""The image tower of a SigLIP checkpoint in transformers' layout, converted for timm's VisionTransformer."""

from typing import Any

import torch
from torch import Tensor

# config.json leaves out what has transformers' default.
DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
ARGUMENTS = {"class_token": False, "global_pool": "map"}
# timm's layer: its name in SigLIP
_LAYERS = {
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm": "post_layernorm",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp.fc1": "head.mlp.fc1",
    "attn_pool.mlp.fc2": "head.mlp.fc2",
}
_BLOCK_LAYERS = {
    "norm1": "layer_norm1",
    "attn.proj": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}


def rename(stored: dict[str, Tensor], arguments: dict[str, Any]) -> dict[str, Tensor]:
    """Takes the tensors that it uses out of `stored`."""
    weights = {
        "pos_embed": stored.pop("embeddings.position_embedding.weight")[None],
        "attn_pool.latent": stored.pop("head.probe"),
    }
    for part in ("weight", "bias"):
        weights |= {f"{ours}.{part}": stored.pop(f"{theirs}.{part}") for ours, theirs in _LAYERS.items()}
        pooling = stored.pop(f"head.attention.in_proj_{part}").tensor_split([arguments["embed_dim"]])
        weights[f"attn_pool.q.{part}"], weights[f"attn_pool.kv.{part}"] = pooling
        for index in range(arguments["depth"]):
            ours, theirs = f"blocks.{index}", f"encoder.layers.{index}"
            thirds = [stored.pop(f"{theirs}.self_attn.{role}_proj.{part}") for role in "qkv"]
            weights[f"{ours}.attn.qkv.{part}"] = torch.cat(thirds)
            for layer, name in _BLOCK_LAYERS.items():
                weights[f"{ours}.{layer}.{part}"] = stored.pop(f"{theirs}.{name}.{part}")
    return weights
