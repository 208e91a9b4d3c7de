"""A ViT's trunk with 8-bit matrix products, for x86 processors.

Rounding turns the least difference in its input into a whole step. So images go through one at a time, and each gets
the same bits whatever shares its batch.
"""

import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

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


def is_available() -> bool:
    is_x86_linux = (platform.system(), platform.machine()) == ("Linux", "x86_64")  # where OpenVINO is installed
    return is_x86_linux and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def suits(trunk: Trunk) -> bool:
    parts = [part for block in trunk.blocks for part in block.modules()]
    return (
        len(parts) > 0
        and all(isinstance(block, AttentionBlock) for block in trunk.blocks)
        and all(type(part) in _CONTAINERS | _LAYERS | _GELUS for part in parts)
        and all(part.in_features >= _NARROWEST for part in parts if isinstance(part, nn.Linear))
    )


class Int8Trunk:
    def __init__(self, trunk: Trunk, blank: Tensor, depths: Sequence[int] = ()) -> None:
        from streamalign.encoder import int8_graph  # imports OpenVINO, which other machines lack

        self._trunk, self._cores = trunk, torch.get_num_threads()
        inner = [depth for depth in depths if depth < len(trunk.blocks)]
        self._outputs = {len(trunk.blocks): 0} | {depth: 1 + at for at, depth in enumerate(inner)}
        graph = int8_graph.graph([each.block for each in trunk.blocks], trunk.embed(blank).shape, inner)
        counts = sorted({1, cores.workers()})
        with ThreadPoolExecutor() as pool:
            models = list(pool.map(lambda streams: int8_graph.compiled(graph, self._cores, streams), counts))
        self._on_all_cores, self._side_by_side = models[0], models[-1]

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.stages(pixels, ())[0]

    def stages(self, pixels: Tensor, depths: Sequence[int]) -> list[Tensor]:
        """As the trunk's, for depths that it was made with."""
        outputs = [0, *(self._outputs[depth] for depth in depths)]
        is_worker = torch.get_num_threads() < self._cores
        request = (self._side_by_side if is_worker else self._on_all_cores).create_infer_request()
        with torch.autocast("cpu", enabled=False):
            results = [_run(request, self._trunk.embed(pace(image)), outputs) for image in pixels.split(1)]
        return [torch.cat(stage) for stage in zip(*results, strict=True)]


def _run(request: Any, tokens: Tensor, outputs: Sequence[int]) -> list[Tensor]:
    request.start_async(tokens.contiguous().numpy())  # this takes any free stream; `infer` would wait for a fixed one
    request.wait()
    return [torch.tensor(request.get_output_tensor(output).data) for output in outputs]
