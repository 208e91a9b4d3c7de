"""What to tell someone whose encoder cannot be used."""

from streamalign.errors import ConfigError

_SUPPORTED = (
    "timm's VisionTransformer models (ViT, DINOv2, CLIP, SigLIP), its Eva models (DINOv3, EVA-02, PE) and its ConvNets "
    "(ResNet, ConvNeXt, EfficientNet), or a 'vit', 'dinov2' or 'siglip' checkpoint in transformers' layout"
)


def unsupported(name: str, reason: str) -> ConfigError:
    return ConfigError(f"{name} is not supported: {reason}. These work: {_SUPPORTED}")
