"""ViT and DINOv2 checkpoints in transformers' layout, converted for timm's VisionTransformer."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.errors import ConfigError

DEFAULT_PROCESSORS = {
    "vit": {"image_mean": (0.5, 0.5, 0.5), "image_std": (0.5, 0.5, 0.5)},
    "dinov2": {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)},
}
# timm's layer: its name in ViT, its name in DINOv2
_BLOCK_LAYERS = {
    "norm1": ("layernorm_before", "norm1"),
    "attn.proj": ("attention.output.dense", "attention.output.dense"),
    "norm2": ("layernorm_after", "norm2"),
    "mlp.fc1": ("intermediate.dense", "mlp.fc1"),
    "mlp.fc2": ("output.dense", "mlp.fc2"),
}


def timm_arguments(name: str, config: dict[str, Any], image_size: int | None) -> dict[str, Any]:
    kind = config.get("model_type")
    if kind not in DEFAULT_PROCESSORS:
        raise ConfigError(f"{name} is a {kind!r} model; use a 'vit' or 'dinov2' checkpoint, or a timm ViT or ConvNet")
    if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") != "gelu":
        raise ConfigError(f"{name} has an MLP other than GELU; use timm's version of it")
    size, patch = image_size or min(config["image_size"], 224), config["patch_size"]
    if size % patch:
        raise ConfigError(f"the image size {size} is no multiple of {name}'s patch size, {patch}")
    width = config["hidden_size"]
    return {
        "img_size": size,
        "patch_size": patch,
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config["mlp_ratio"] if kind == "dinov2" else config["intermediate_size"] / width,
        "qkv_bias": config.get("qkv_bias", True),
        "init_values": 1.0 if kind == "dinov2" else None,
        "weight_init": "skip",
    }


def timm_weights(name: str, stored: dict[str, Tensor], arguments: dict[str, Any]) -> dict[str, Tensor]:
    stored = {key.removeprefix("vit.").removeprefix("dinov2."): value.float() for key, value in stored.items()}
    try:
        return _rename(stored, arguments)
    except KeyError as error:
        raise ConfigError(f"the checkpoint of {name} lacks the tensor {error}") from error


def _rename(stored: dict[str, Tensor], arguments: dict[str, Any]) -> dict[str, Tensor]:
    dinov2 = arguments["init_values"] is not None
    grid = arguments["img_size"] // arguments["patch_size"]
    weights = {
        "cls_token": stored["embeddings.cls_token"],
        "pos_embed": _resize_positions(stored["embeddings.position_embeddings"], grid),
    }
    layers = {"patch_embed.proj": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
    for index in range(arguments["depth"]):
        ours, theirs = f"blocks.{index}", f"encoder.layer.{index}"
        layers |= {f"{ours}.{layer}": f"{theirs}.{names[dinov2]}" for layer, names in _BLOCK_LAYERS.items()}
        for part in ("weight", "bias") if arguments["qkv_bias"] else ("weight",):
            thirds = [stored[f"{theirs}.attention.attention.{role}.{part}"] for role in ("query", "key", "value")]
            weights[f"{ours}.attn.qkv.{part}"] = torch.cat(thirds)
        if dinov2:
            weights |= {f"{ours}.ls{n}.gamma": stored[f"{theirs}.layer_scale{n}.lambda1"] for n in (1, 2)}
    for part in ("weight", "bias"):
        weights |= {f"{ours}.{part}": stored[f"{theirs}.{part}"] for ours, theirs in layers.items()}
    return weights


def _resize_positions(positions: Tensor, grid: int) -> Tensor:
    """[1, 1 + g², d] to [1, 1 + grid², d], without antialiasing, as transformers does it."""
    old = math.isqrt(positions.shape[1] - 1)
    patches = positions[:, 1:].unflatten(1, (old, old)).permute(0, 3, 1, 2)
    patches = functional.interpolate(patches, size=(grid, grid), mode="bicubic", align_corners=False)
    return torch.cat([positions[:, :1], patches.flatten(2).mT], dim=1)
