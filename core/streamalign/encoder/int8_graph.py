"""ViT blocks as an OpenVINO graph with 8-bit matrix products. It takes one image: T tokens of d channels."""

import functools
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

# Importing OpenVINO sends a usage report to Intel, unless it finds its telemetry package missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

Node = Any
_WEIGHT_STEPS = 63  # 7 bits: without VNNI, a pair of products must fit 16 bits
_INPUT_STEPS = 255
# Φ(x) − ½ as an odd polynomial, highest power first. GELU is then within 3e-4 up to ±20, in a third of erf's time.
_PHI, _PHI_REACH = (2.2783848e-8, -1.5987239e-6, 4.7957897e-5, -8.1403809e-4, 8.7724955e-3, -0.06457334, 0.39788351), 4


class _Layer(NamedTuple):
    weight: Tensor
    bias: Tensor | None


def graph(
    blocks: Sequence[Any], rounded: Collection[nn.Module], quick_gelu: bool, shape: Sequence[int], taps: Sequence[int]
) -> Any:
    """timm's blocks on tokens of `shape`, [1, T, d]. After their output come the tokens after each count in `taps`."""

    def times(tokens: Node, layer: nn.Linear, pieces: int = 1) -> list[Node]:
        return (linear if layer in rounded else _exact)(tokens, _pieces(layer, pieces))

    tokens = start = ops.parameter(list(shape), np.float32)
    stages = [start]
    for block in blocks:
        attention, mlp = block.attn, block.mlp
        mixed = _norm(_attend(times(_norm(tokens, block.norm1), attention.qkv, 3), attention), attention.norm)
        tokens = tokens + _scale(times(mixed, attention.proj)[0], block.ls1)
        (wide,) = times(_norm(tokens, block.norm2), mlp.fc1)
        wide = gelu(wide) if quick_gelu and mlp.fc2 in rounded else ops.gelu(wide, "erf")
        tokens = tokens + _scale(times(_norm(wide, mlp.norm), mlp.fc2)[0], block.ls2)
        stages.append(tokens)
    return openvino.Model([tokens, *(stages[count] for count in taps)], [start])


def compiled(model: Any, cores: int, streams: int, bf16: bool) -> Any:
    """Ready to run `streams` images at once. `bf16` is for what is not in 8 bits, which is mostly attention."""
    settings = {
        "INFERENCE_NUM_THREADS": cores,
        "NUM_STREAMS": streams,
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # two processes would pin themselves to the same cores
    }
    return openvino.Core().compile_model(model, "CPU", settings)


def linear(tokens: Node, layers: Sequence[_Layer]) -> list[Node]:
    """Each token is scaled by its own range. With x = step · levels + low, x Wᵀ = step · levels Wᵀ + low · Σ W."""
    low = ops.reduce_min(tokens, [-1], True)
    step = ops.maximum(ops.reduce_max(tokens, [-1], True) - low, _constant(1e-6)) * _constant(1 / _INPUT_STEPS)
    # OpenVINO turns a product of a fake-quantized input and converted weights into an integer one.
    limits = [_constant(limit) for limit in (0, _INPUT_STEPS) * 2]
    levels = ops.fake_quantize((tokens - low) * ops.power(step, _constant(-1)), *limits, _INPUT_STEPS + 1)
    product = _as_matmul if torch.cpu._is_vnni_supported() else _as_convolution

    def times(layer: _Layer) -> Node:
        scales = layer.weight.abs().amax(1, keepdim=True).clamp_min(1e-12) / _WEIGHT_STEPS
        rounded = (layer.weight / scales).round_()
        return _biased(product(levels, rounded, scales) * step + low * _constant(rounded.sum(1) * scales[:, 0]), layer)

    return [*map(times, layers)]


def gelu(values: Node) -> Node:
    near = ops.clamp(values, -_PHI_REACH, _PHI_REACH)
    square = near * near
    odd = functools.reduce(lambda total, each: total * square + each, map(_constant, _PHI)) * near
    return values * (odd + _constant(0.5))


def _pieces(layer: nn.Linear, count: int) -> list[_Layer]:
    """Three products are quicker than one that is then cut in three."""
    biases = [None] * count if layer.bias is None else layer.bias.chunk(count)
    return [*map(_Layer, layer.weight.chunk(count), biases)]


def _as_matmul(levels: Node, rounded: Tensor, scales: Tensor) -> Node:
    return ops.matmul(levels, _weight(rounded, scales), False, True)


def _as_convolution(levels: Node, rounded: Tensor, scales: Tensor) -> Node:
    """The same numbers. Without VNNI, OpenVINO's integer matmul is as slow as fp32, but its 1×1 convolution is not."""
    row = ops.transpose(ops.unsqueeze(levels, [1]), [0, 3, 1, 2])  # an image of 1 × T pixels
    weight = _weight(rounded[..., None, None], scales[..., None, None])
    return ops.squeeze(ops.transpose(ops.convolution(row, weight, [1, 1], [0, 0], [0, 0], [1, 1]), [0, 2, 3, 1]), [1])


def _weight(rounded: Tensor, scales: Tensor) -> Node:
    return ops.convert(ops.constant(rounded.to(torch.int8).numpy()), np.float32) * _constant(scales)


def _exact(tokens: Node, layers: Sequence[_Layer]) -> list[Node]:
    return [_biased(ops.matmul(tokens, _constant(layer.weight), False, True), layer) for layer in layers]


def _attend(qkv: Sequence[Node], attention: Any) -> Node:
    """OpenVINO fuses this, and into a quicker kernel than its own operator for attention."""
    query, key, value = (
        ops.transpose(ops.reshape(part, [0, 0, attention.num_heads, attention.head_dim], True), [0, 2, 1, 3])
        for part in qkv
    )
    logits = ops.matmul(_norm(query, attention.q_norm), _norm(key, attention.k_norm), False, True)
    mixed = ops.matmul(ops.softmax(logits * _constant(attention.scale), 3), value, False, False)
    return ops.reshape(ops.transpose(mixed, [0, 2, 1, 3]), [0, 0, -1], True)


def _norm(tokens: Node, layer: Any) -> Node:
    if isinstance(layer, nn.Identity):
        return tokens
    return _biased(ops.mvn(tokens, [-1], True, layer.eps, "inside_sqrt") * _constant(layer.weight), layer)


def _scale(tokens: Node, layer: Any) -> Node:
    return tokens if isinstance(layer, nn.Identity) else tokens * _constant(layer.gamma)


def _biased(tokens: Node, layer: Any) -> Node:
    return tokens if layer.bias is None else tokens + _constant(layer.bias)


def _constant(value: Tensor | float) -> Node:
    return ops.constant(torch.as_tensor(value).detach().float().numpy())
