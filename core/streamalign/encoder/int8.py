"""A ViT's trunk with 8-bit matrix products, for x86 processors.

Rounding turns the least difference in its input into a whole step. So images go through one at a time, and each gets
the same bits whatever shares its batch.
"""

import platform
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from timm.layers import GELU, Attention, GELUTanh, LayerNorm, Mlp
from timm.models.vision_transformer import Block, LayerScale
from torch import Tensor, nn

from streamalign.encoder import cores
from streamalign.encoder.halves import Trunk
from streamalign.encoder.pacing import pace
from streamalign.encoder.vit import AttentionBlock

_NARROWEST = 256  # narrower products are too cheap to be worth int8's error
_CONTAINERS = {AttentionBlock, Block, Attention, Mlp}
_LAYERS = {nn.Linear, nn.LayerNorm, LayerNorm, LayerScale, nn.Identity, nn.Dropout}
_GELUS = {nn.GELU, GELU, GELUTanh}  # they differ by far less than int8's error


class Scheme(NamedTuple):
    """A model keeps the one that it learned with, and so its numbers."""

    exact: str  # how the names of the layers that stay in floating point begin
    may_use_bf16: bool
    quick_gelu: bool


# In the first block, a plain surface's tokens differ by less than an 8-bit step.
SCHEMES = {1: Scheme("0.block.mlp.fc2", False, False), 2: Scheme("0.", True, True)}


def is_available() -> bool:
    is_x86_linux = (platform.system(), platform.machine()) == ("Linux", "x86_64")  # where OpenVINO is installed
    return is_x86_linux and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def suits(trunk: Trunk) -> bool:
    parts = [part for block in trunk.blocks for part in block.modules()]
    return (
        len(trunk.blocks) > 1
        and all(isinstance(block, AttentionBlock) for block in trunk.blocks)
        and all(type(part) in _CONTAINERS | _LAYERS | _GELUS for part in parts)
        and all(part.in_features >= _NARROWEST for part in parts if isinstance(part, nn.Linear))
    )


def rounded_layers(trunk: Trunk, scheme: Scheme) -> dict[str, nn.Linear]:
    """By their names in the blocks."""
    layers = trunk.blocks.named_modules()
    return {name: layer for name, layer in layers if type(layer) is nn.Linear and not name.startswith(scheme.exact)}


class Int8Trunk:
    """Each number of tokens gets a graph on first use, since only then is attention fused. A framing has few."""

    def __init__(self, trunk: Trunk, depths: Sequence[int], scheme: Scheme, bf16: bool) -> None:
        self._rounded = set(rounded_layers(trunk, scheme).values())
        self._bf16, self._quick_gelu = bf16 and scheme.may_use_bf16, scheme.quick_gelu
        self._trunk, self._cores, self._streams = trunk, torch.get_num_threads(), sorted({1, cores.workers()})
        self._inner = [depth for depth in depths if depth < len(trunk.blocks)]
        self._outputs = {len(trunk.blocks): 0} | {depth: 1 + at for at, depth in enumerate(self._inner)}
        self._models, self._compiling = dict[torch.Size, list[Any]](), threading.Lock()

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.stages(pixels, ())[0]

    def stages(self, pixels: Tensor, depths: Sequence[int]) -> list[Tensor]:
        """As the trunk's, for depths that it was made with."""
        outputs, request, results = [0, *(self._outputs[depth] for depth in depths)], None, []
        with torch.autocast("cpu", enabled=False):
            for image in pixels.split(1):
                tokens = self._trunk.embed(pace(image))
                request = request or self._model(tokens.shape).create_infer_request()
                results.append(_run(request, tokens, outputs))
        return [torch.cat(stage) for stage in zip(*results, strict=True)]

    def _model(self, shape: torch.Size) -> Any:
        if shape not in self._models:
            with self._compiling:
                self._models[shape] = self._models.get(shape) or self._compiled(shape)
        is_worker = torch.get_num_threads() < self._cores
        return self._models[shape][-1 if is_worker else 0]

    def _compiled(self, shape: torch.Size) -> list[Any]:
        """To run on all cores, and side by side."""
        from streamalign.encoder import int8_graph  # imports OpenVINO, which other machines lack

        blocks = [each.block for each in self._trunk.blocks]
        graph = int8_graph.graph(blocks, self._rounded, self._quick_gelu, shape, self._inner)
        with ThreadPoolExecutor() as pool:
            return [*pool.map(lambda each: int8_graph.compiled(graph, self._cores, each, self._bf16), self._streams)]


def _run(request: Any, tokens: Tensor, outputs: Sequence[int]) -> list[Tensor]:
    request.start_async(tokens.contiguous().numpy())  # this takes any free stream; `infer` would wait for a fixed one
    request.wait()
    return [torch.tensor(request.get_output_tensor(output).data) for output in outputs]
