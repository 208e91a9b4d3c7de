"""A layer whose weight is W + up · down, with gradients for those two and none of W's size."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def linear(merged: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, tokens: Tensor) -> Tensor:
    """`merged` is W + up · down. One product with it is faster than a sum of two, both forward and backward."""
    rows: Tensor = _Linear.apply(tokens.flatten(0, -2), merged, bias, down, up)
    return rows.view(*tokens.shape[:-1], -1)


def add_to_convolution(down: Tensor, up: Tensor, layer: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + functional.conv2d(layer._conv_forward(inputs[0], down, None), up[..., None, None])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, merged: Tensor, bias: Tensor | None, down: Tensor, up: Tensor) -> Tensor:
        context.save_for_backward(rows, merged, down, up)
        return functional.linear(rows, merged, bias)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        rows, merged, down, up = (each.to(slope.dtype) for each in context.saved_tensors)
        to_rows = slope @ merged if context.needs_input_grad[0] else None
        return to_rows, None, None, (slope @ up).T @ rows, slope.T @ (rows @ down.T)
