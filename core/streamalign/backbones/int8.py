"""A ViT's trunk with 8-bit matrix products, for x86 processors.

Rounding turns the least difference in its input into a whole step. So every operation here gives an image the same
bits whatever shares its batch: a token is scaled by its own range, and floating-point products see one image at a time.
"""

import torch
from torch import Tensor, nn

from streamalign.backbones.stages import Trunk, sharing_copy
from streamalign.backbones.vit import AttentionBlock

_WEIGHT_STEPS = 63  # 7 bits: without VNNI, a pair of products must fit 16 bits
_INPUT_STEPS = 255
_NARROWEST = 256  # narrower products are too cheap to be worth int8's error
_EXACT_LAYER = "blocks.0.block.mlp.fc2"  # its input has outliers: it alone would add as much error as all the others


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.scales = layer.weight.abs().amax(1).clamp_min(1e-12) / _WEIGHT_STEPS
        rounded = (layer.weight / self.scales[:, None]).round()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self.sums, self.zeros = rounded.sum(1) * self.scales, torch.zeros(len(rounded), dtype=torch.int64)
        self.offset = torch.zeros(len(rounded)) if layer.bias is None else layer.bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        """With x = step · (levels + low/step), x Wᵀ = step · (levels Wᵀ + low/step · Σ W)."""
        low = tokens.amin(-1, keepdim=True)
        step = (tokens.amax(-1, keepdim=True) - low).clamp_min(1e-6) / _INPUT_STEPS
        levels = (tokens - (low - step / 2)).div_(step).int().byte()  # only the cast by way of int is vectorized
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.offset, products.addcmul_(low / step, self.sums), step, out=products)


class ImageByImage(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, batch: Tensor) -> Tensor:
        return torch.cat([self.inner(image) for image in batch.split(1)])


def suits(trunk: Trunk) -> bool:
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and len(trunk.blocks) > 0
        and all(isinstance(block, AttentionBlock) for block in trunk.blocks)
        and all(layer.in_features >= _NARROWEST for layer in _layers(trunk).values())
    )


def quantized(trunk: Trunk) -> Trunk:
    fast = sharing_copy(trunk)
    fast.stem = ImageByImage(fast.stem)
    for name, layer in _layers(fast).items():
        fast.set_submodule(name, ImageByImage(layer) if name == _EXACT_LAYER else Int8Linear(layer))
    return fast


def _layers(trunk: Trunk) -> dict[str, nn.Linear]:
    return {name: layer for name, layer in trunk.blocks.named_modules(prefix="blocks") if type(layer) is nn.Linear}
