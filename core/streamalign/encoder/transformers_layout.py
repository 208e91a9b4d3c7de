"""ViT, DINOv2 and SigLIP checkpoints in transformers' layout, converted for timm's VisionTransformer."""

import math
import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from streamalign.encoder import siglip_layout
from streamalign.encoder.supported import unsupported
from streamalign.errors import ConfigError

DEFAULT_PROCESSORS = {
    "vit": {"image_mean": (0.5, 0.5, 0.5), "image_std": (0.5, 0.5, 0.5)},
    "dinov2": {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)},
    "siglip": {"image_mean": (0.5, 0.5, 0.5), "image_std": (0.5, 0.5, 0.5)},
}
_ACTIVATIONS: dict[str, dict[str, str]] = {
    "gelu": {},
    "gelu_pytorch_tanh": {"act_layer": "gelu_tanh"},
    "quick_gelu": {"act_layer": "quick_gelu"},
}
_PREFIX = re.compile(r"^(vit|dinov2|vision_model)\.")
_IDLE = ("mask_token", "position_ids")  # these play no part in an image's features
# timm's layer: its name in ViT, its name in DINOv2
_BLOCK_LAYERS = {
    "norm1": ("layernorm_before", "norm1"),
    "attn.proj": ("attention.output.dense", "attention.output.dense"),
    "norm2": ("layernorm_after", "norm2"),
    "mlp.fc1": ("intermediate.dense", "mlp.fc1"),
    "mlp.fc2": ("output.dense", "mlp.fc2"),
}


def image_tower(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """The part of config.json that describes the image encoder."""
    kind = config.get("model_type")
    if kind in ("siglip", "siglip_vision_model"):
        return {**siglip_layout.DEFAULTS, **config.get("vision_config", config), "model_type": "siglip"}
    if kind not in DEFAULT_PROCESSORS:
        raise unsupported(name, f"it is a {kind!r} model")
    return config


def timm_arguments(name: str, config: dict[str, Any], image_size: int | None) -> dict[str, Any]:
    kind, activation = config["model_type"], config.get("hidden_act", "gelu")
    if config.get("use_swiglu_ffn") or activation not in _ACTIVATIONS:
        raise unsupported(name, "its MLP is not of a GELU kind, so it needs timm's layout")
    size, patch = image_size or min(config["image_size"], 224), config["patch_size"]
    if size % patch:
        raise ConfigError(f"the image size {size} is no multiple of {name}'s patch size, {patch}")
    width = config["hidden_size"]
    arguments = {
        "img_size": size,
        "patch_size": patch,
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config["mlp_ratio"] if kind == "dinov2" else _ratio(config["intermediate_size"], width),
        "qkv_bias": config.get("qkv_bias", True),
        "init_values": 1.0 if kind == "dinov2" else None,
        "weight_init": "skip",
    }
    return arguments | _ACTIVATIONS[activation] | (siglip_layout.ARGUMENTS if kind == "siglip" else {})


def timm_weights(name: str, kind: str, stored: dict[str, Tensor], arguments: dict[str, Any]) -> dict[str, Tensor]:
    stored = {_PREFIX.sub("", key): value for key, value in stored.items()}
    try:
        weights = (siglip_layout.rename if kind == "siglip" else _rename)(stored, arguments)
    except KeyError as error:
        raise ConfigError(f"the checkpoint of {name} lacks the tensor {error}") from error
    if unused := [key for key in stored if key.startswith(("embeddings.", "encoder.")) and not key.endswith(_IDLE)]:
        raise unsupported(name, f"its encoder has a part that a plain {kind!r} model lacks, {unused[0]}")
    weights = {key: value.float() for key, value in weights.items()}
    grid = arguments["img_size"] // arguments["patch_size"]
    return weights | {"pos_embed": _resize_positions(weights["pos_embed"], grid, int("cls_token" in weights))}


def _rename(stored: dict[str, Tensor], arguments: dict[str, Any]) -> dict[str, Tensor]:
    """Takes the tensors that it uses out of `stored`."""
    dinov2 = arguments["init_values"] is not None
    weights = {
        "cls_token": stored.pop("embeddings.cls_token"),
        "pos_embed": stored.pop("embeddings.position_embeddings"),
    }
    layers = {"patch_embed.proj": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
    for index in range(arguments["depth"]):
        ours, theirs = f"blocks.{index}", f"encoder.layer.{index}"
        layers |= {f"{ours}.{layer}": f"{theirs}.{names[dinov2]}" for layer, names in _BLOCK_LAYERS.items()}
        for part in ("weight", "bias") if arguments["qkv_bias"] else ("weight",):
            thirds = [stored.pop(f"{theirs}.attention.attention.{role}.{part}") for role in ("query", "key", "value")]
            weights[f"{ours}.attn.qkv.{part}"] = torch.cat(thirds)
        if dinov2:
            weights |= {f"{ours}.ls{n}.gamma": stored.pop(f"{theirs}.layer_scale{n}.lambda1") for n in (1, 2)}
    for part in ("weight", "bias"):
        weights |= {f"{ours}.{part}": stored.pop(f"{theirs}.{part}") for ours, theirs in layers.items()}
    return weights


def _ratio(inner: int, width: int) -> float:
    """timm rounds width · ratio down, which must not lose a channel."""
    ratio = inner / width
    return ratio if int(width * ratio) == inner else math.nextafter(ratio, math.inf)


def _resize_positions(positions: Tensor, grid: int, prefix: int) -> Tensor:
    """[1, prefix + g², d] to [1, prefix + grid², d], without antialiasing, as transformers does it."""
    old = math.isqrt(positions.shape[1] - prefix)
    patches = positions[:, prefix:].unflatten(1, (old, old)).permute(0, 3, 1, 2)
    patches = functional.interpolate(patches, size=(grid, grid), mode="bicubic", align_corners=False)
    return torch.cat([positions[:, :prefix], patches.flatten(2).mT], dim=1)
