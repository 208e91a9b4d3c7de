"""Runs an encoder's halves on a device: number type, chunk size and transfers."""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from streamalign.config import LARGEST_UNTILED
from streamalign.encoder import cores, hardware, int8
from streamalign.encoder.colours import colours
from streamalign.encoder.graphs import Graphed, Named
from streamalign.encoder.halves import M, Trunk, sharing_copy
from streamalign.encoder.load import Encoder
from streamalign.encoder.pacing import low_memory
from streamalign.encoder.split import split, stride, takes_any_shape, whole_patches
from streamalign.encoder.taps import Taps, with_appearance
from streamalign.encoder.tiles import TILE, Tiling
from streamalign.tensors import pooled

T = TypeVar("T")
Backward = Callable[[Tensor, Sequence[Tensor]], list[Tensor]]  # from a result's gradient to those of these weights
_FP16_MAX = torch.finfo(torch.float16).max
# A CPU is fastest while a chunk's activations stay in its cache.
_CPU_CHUNK_PIXELS = 4 * 168 * 168
_LEAST_CHUNK_TOKENS = 512  # with fewer, reading the weights takes longer than using them
_GPU_CHUNK, _GPU_CHUNK_PIXELS = 256, 256 * 224 * 224
_LEAST_INT8_COSINE = 0.98


class Backbone:
    """`image_size` is rounded to whole patches, unless it is the encoder's own."""

    def __init__(
        self,
        encoder: Encoder,
        adapt_blocks: int,
        device: torch.device,
        precision: str = "auto",
        image_size: int | None = None,
        int8_scheme: int = 2,
    ) -> None:
        own, self.int8_scheme = encoder.spec.image_size, int8_scheme
        asked = None if image_size == own else image_size
        is_tiled = (asked or 0) > LARGEST_UNTILED
        self.model, trunk, tail = split(encoder, adapt_blocks, TILE if is_tiled else asked)
        self.trunk, self.tail, self.device = trunk.to(device), tail.to(device), device
        self.image_size = whole_patches(self.model, asked) if asked else own
        self.step = stride(self.model) if takes_any_shape(self.model) else None  # of the sides that it takes
        self.side, self.tiling = self.image_size, None  # of the square whose trunk output stands for an image
        if is_tiled:
            self.side = own if self.step else whole_patches(self.model, TILE)
            self.tiling = Tiling(stride(self.model), None if self.step else self.side)
        patches = (self.image_size // stride(self.model)) ** 2 if asked else 0
        self.taps = Taps(self.model, self.trunk, self._square().to(device), stride(self.model), patches)
        self.bf16 = precision == "bf16" or (precision == "auto" and hardware.has_native_bf16(device))
        self._int8_trunk = self._faithful_int8() if precision == "auto" and device.type == "cpu" else None
        self.precision = ("int8+" if self._int8_trunk else "") + ("bf16" if self.bf16 else "fp32")
        cpu_chunk = max(1, _CPU_CHUNK_PIXELS * (2 if self.bf16 else 1) // self.image_size**2)
        gpu_chunk = max(1, min(_GPU_CHUNK, _GPU_CHUNK_PIXELS // self.image_size**2))
        self.chunk = gpu_chunk if device.type == "cuda" else cpu_chunk
        # Autocast would cast each weight again on every call.
        self._typed_trunk = _in_bf16(self.trunk) if self.bf16 and not self._int8_trunk else self.trunk
        self.typed_tail = _in_bf16(self.tail) if self.bf16 else self.tail
        self._graphed = Graphed("The learner's trunk", functools.partial(Backbone._frozen, weakref.proxy(self)), device)
        hidden = self.hidden(self._square())
        self.width = self.features(hidden).shape[1]
        if hidden.dim() == 3 and not is_tiled:
            self.chunk = max(self.chunk, _LEAST_CHUNK_TOKENS // hidden.shape[1])

    def blank(self, count: int) -> Tensor:
        return torch.zeros(count, self.image_size, self.image_size, 3, dtype=torch.uint8)

    def hidden(self, pixels: Tensor) -> Tensor:
        """The trunk's output. It is fp16 whether fresh or cached, so both give one result."""
        return self.infer(self._hidden, self._pinned(pixels))

    def tapped(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The same output, and from the same pass the patches that inspection reads, in fp16."""
        hidden, patches = zip(*self.by_chunk(self._typed(self._tapped), self._pinned(pixels)), strict=True)
        return torch.cat(hidden), torch.cat(patches)

    def features(self, hidden: Tensor) -> Tensor:
        """The frozen view, [N, d]."""
        return self.infer(self.typed_tail, hidden)

    def inspected(self, images: Tensor | Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The frozen view and each image's patches, on the CPU, for images of any shapes."""
        alike: dict[torch.Size, list[int]] = {}
        for row, image in enumerate(images):
            alike.setdefault(image.shape, []).append(row)
        features, grids, size = torch.empty(len(images), self.width), dict[int, Tensor](), self.chunk * self._workers()
        for rows in (same[start : start + size] for same in alike.values() for start in range(0, len(same), size)):
            hidden, patches = self.tapped(torch.stack([images[row] for row in rows]))
            features[rows] = self.features(hidden).cpu()
            grids.update(zip(rows, patches.cpu(), strict=True))
        return features, tuple(grids[row] for row in range(len(images)))

    def frozen(self, pixels: Tensor) -> Named:
        """Fields of an `Encoded`, for the learner. On a GPU they are one graph."""
        return self._frozen(pixels) if low_memory.get() else self._graphed(hardware.upload(pixels, self.device))

    def infer(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """Apply layers of the encoder, in its number type."""
        return torch.cat(self.by_chunk(self._typed(function), *batches))

    def by_chunk(self, function: Callable[..., T], *batches: Tensor) -> list[T]:
        """Apply `function` to each chunk on the device, with no gradient."""
        return self._run(self.jobs(function, *batches))

    def jobs(self, function: Callable[..., T], *batches: Tensor) -> list[Callable[[], T]]:
        """Those of `by_chunk`, not yet run."""
        chunks = _chunks(batches, 1 if low_memory.get() else self.chunk, self._workers())
        return [functools.partial(torch.no_grad()(self._apply), function, *chunk) for chunk in chunks]

    def trace(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """`infer` for a backward pass. The cores share each chunk, or autograd would order its sums by chance."""
        traced = functools.partial(checkpoint, function, use_reentrant=False) if low_memory.get() else function
        chunks = _chunks(batches, 1 if low_memory.get() else self.chunk * self._workers(), 1)
        return torch.cat([self._apply(self._typed(traced), *chunk) for chunk in chunks])

    def trace_apart(self, function: Callable[..., Tensor], *batches: Tensor) -> tuple[Tensor, Backward]:
        """`trace` with a share of the images for each core. The result is a leaf, and `Backward` goes on from it."""
        shares = _chunks(batches, len(batches[0]), self._workers())
        parts = self._run([functools.partial(torch.enable_grad()(self.trace), function, *share) for share in shares])

        def backward(slope: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
            # The parts may have nodes in common, so none frees its graph.
            grad = functools.partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
            pairs = zip(parts, slope.split([len(part) for part in parts]), strict=True)
            gradients = self._run([functools.partial(grad, part, weights, piece) for part, piece in pairs])
            return [functools.reduce(torch.add, each) for each in zip(*gradients, strict=True)]

        return torch.cat(parts).detach().requires_grad_(), backward

    def _run(self, jobs: list[Callable[[], T]]) -> list[T]:
        return cores.spread(jobs) if self._workers() > 1 else [job() for job in jobs]

    def _workers(self) -> int:
        return cores.workers() if self.device.type == "cpu" and not low_memory.get() else 1

    def _apply(self, function: Callable[..., T], *chunk: Tensor) -> T:
        return function(*(part.to(self.device, non_blocking=True) for part in chunk))

    def _typed(self, function: Callable[..., T]) -> Callable[..., T]:
        def typed(*chunk: Tensor) -> T:
            with hardware.autocast(self.device, self.bf16):
                return function(*chunk)

        return typed

    def _pinned(self, pixels: Tensor) -> Tensor:
        return pixels.pin_memory() if self.device.type == "cuda" and not pixels.is_cuda else pixels

    def _frozen(self, pixels: Tensor) -> Named:
        return {
            "hidden": (hidden := self.hidden(pixels)),
            "features": self.features(hidden),
            "colours": colours(pixels),
        }

    def _hidden(self, pixels: Tensor) -> Tensor:
        return _half((self._int8_trunk or self._typed_trunk)(self.overview(pixels)))

    def _tapped(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.tap(self._int8_trunk or self._typed_trunk, pixels)

    def tap(self, trunk: Trunk | int8.Int8Trunk, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`tapped` for one chunk, with any form of the trunk."""
        if not (tiling := self.tiling):
            hidden, *stages = trunk.stages(pixels, self.taps.depths)
            return _half(hidden), with_appearance(self.taps(stages, pixels), pixels)
        tiles, is_one_by_one = tiling.cut(pixels), self.device.type == "cpu" and not torch.compiler.is_exporting()
        groups = tiles.unbind(1) if is_one_by_one else [tiles.transpose(0, 1).flatten(0, 1)]
        tokens = torch.cat([self.taps(trunk.stages(group, self.taps.depths)[1:], group) for group in groups])
        whole = tiling.join(tokens.unflatten(0, (tiles.shape[1], -1)), *pixels.shape[1:3])
        return _half(trunk(self.overview(pixels))), with_appearance(whole, pixels)

    def overview(self, pixels: Tensor) -> Tensor:
        """A frame that goes through in tiles is also seen whole, and small."""
        return pooled(pixels.float(), self.side, self.side).round().byte() if self.tiling else pixels

    def _square(self) -> Tensor:
        return torch.zeros(1, self.side, self.side, 3, dtype=torch.uint8)

    def _faithful_int8(self) -> int8.Int8Trunk | None:
        """Some encoders have outliers that 8 bits cannot hold. A picture of soft blobs shows that."""
        if not (int8.is_available() and int8.suits(self.trunk)):
            return None
        blobs = 255 * torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        pixels = functional.interpolate(blobs, size=self.side, mode="bilinear").permute(0, 2, 3, 1).byte()
        fast = int8.Int8Trunk(self.trunk, self.taps.depths, int8.SCHEMES[self.int8_scheme], self.bf16)
        cosine = functional.cosine_similarity(self.tail(fast(pixels)), self.tail(self.trunk(pixels)))
        return fast if cosine >= _LEAST_INT8_COSINE else None


def _in_bf16(module: M) -> M:
    copy = sharing_copy(module)
    for layer in copy.modules():
        for name, value in list(layer.named_parameters(recurse=False)) if type(layer) in (nn.Linear, nn.Conv2d) else ():
            setattr(layer, name, nn.Parameter(value.bfloat16(), requires_grad=False))
    return copy


def _half(hidden: Tensor) -> Tensor:
    return hidden.clamp(-_FP16_MAX, _FP16_MAX).half()


def _chunks(batches: Sequence[Tensor], largest: int, workers: int) -> Iterator[tuple[Tensor, ...]]:
    """As many chunks for each worker, of nearly one size."""
    count = len(batches[0])
    chunks = min(count, workers * math.ceil(count / (workers * largest)))
    return zip(*(batch.tensor_split(max(chunks, 1)) for batch in batches), strict=True)
