"""The trunk's linear layers in 8 bits, rounded as the server's are, in standard ONNX operators."""

import torch
from torch import Tensor, nn

from streamalign.encoder.halves import Trunk, sharing_copy
from streamalign.encoder.int8 import SCHEMES, rounded_layers

_WEIGHT_STEPS = 63  # 7 bits: without VNNI, a pair of products must fit 16 bits
_INPUT_STEPS = 255


class Int8Linear(nn.Module):
    """Each token is scaled by its own range, so an answer does not depend on its batch.

    With x = step · levels + low, x Wᵀ = step · levels Wᵀ + low · Σ W.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        scales = layer.weight.abs().amax(1).clamp_min(1e-12) / _WEIGHT_STEPS
        rounded = (layer.weight.T / scales).round()
        self.rounded, self.scales = nn.Buffer(rounded.to(torch.int8).contiguous()), nn.Buffer(scales)
        self.sums, self.bias = nn.Buffer(rounded.sum(0) * scales), layer.bias

    def forward(self, tokens: Tensor) -> Tensor:
        low = tokens.amin(-1, keepdim=True)
        step = (tokens.amax(-1, keepdim=True) - low).clamp_min(1e-6) / _INPUT_STEPS
        levels = ((tokens - low) / step).round().to(torch.uint8)
        result = self._multiply(levels) * step * self.scales + low * self.sums
        return result if self.bias is None else result + self.bias

    def _multiply(self, levels: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return levels.float() @ self.rounded.float()
        shape = (*levels.shape[:-1], self.rounded.shape[1])
        return torch.onnx.ops.symbolic("MatMulInteger", (levels, self.rounded), dtype=torch.int32, shape=shape).float()


def quantized(trunk: Trunk, scheme: int) -> Trunk | None:
    """A copy in 8 bits, or None if there is no linear layer to round."""
    copy, layers = sharing_copy(trunk), rounded_layers(trunk, SCHEMES[scheme])
    for name, layer in layers.items():
        copy.blocks.set_submodule(name, Int8Linear(layer))
    return copy if layers else None
