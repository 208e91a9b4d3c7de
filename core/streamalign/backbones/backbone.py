"""Runs an encoder's halves on a device: number type, chunk size and transfers."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from streamalign.backbones import hardware
from streamalign.backbones.encoder import Encoder
from streamalign.backbones.stages import split

_FP16_MAX = torch.finfo(torch.float16).max
# A CPU is fastest while a chunk's activations stay in its cache.
_CPU_CHUNK_PIXELS = 4 * 168 * 168
_GPU_CHUNK = 256


class Backbone:
    def __init__(self, encoder: Encoder, adapt_blocks: int, device: torch.device, precision: str = "auto") -> None:
        self.model, trunk, tail = split(encoder, adapt_blocks)
        self.trunk, self.tail = trunk.to(device), tail.to(device)
        self.device, self.image_size = device, encoder.spec.image_size
        self.bf16 = precision == "bf16" or (precision == "auto" and hardware.has_native_bf16(device))
        self.precision = "bf16" if self.bf16 else "fp32"
        cpu_chunk = max(1, _CPU_CHUNK_PIXELS * (2 if self.bf16 else 1) // self.image_size**2)
        self.chunk = _GPU_CHUNK if device.type == "cuda" else cpu_chunk
        self.width = self.features(self.hidden(self.blank(1))).shape[1]

    def blank(self, count: int) -> Tensor:
        return torch.zeros(count, self.image_size, self.image_size, 3, dtype=torch.uint8)

    def hidden(self, pixels: Tensor, frugal: bool = False) -> Tensor:
        """The trunk's output. It is fp16 whether fresh or cached, so both give one result."""
        if self.device.type == "cuda" and not pixels.is_cuda:
            pixels = pixels.pin_memory()
        with torch.no_grad():
            return self.run(lambda part: self.trunk(part).clamp(-_FP16_MAX, _FP16_MAX).half(), pixels, frugal=frugal)

    def features(self, hidden: Tensor, frugal: bool = False) -> Tensor:
        """The frozen view, [N, d]."""
        with torch.no_grad():
            return self.run(self.tail, hidden, frugal=frugal)

    def run(self, function: Callable[..., Tensor], *batches: Tensor, frugal: bool = False) -> Tensor:
        """Apply `function` chunk by chunk. `frugal` holds the activations of one image at a time."""
        results = []
        for chunk in zip(*(batch.split(1 if frugal else self.chunk) for batch in batches), strict=True):
            inputs = [part.to(self.device, non_blocking=True) for part in chunk]
            with hardware.autocast(self.device, self.bf16):
                recompute = frugal and torch.is_grad_enabled()
                results.append(checkpoint(function, *inputs, use_reentrant=False) if recompute else function(*inputs))
        return torch.cat(results)
