"""Replays a function as CUDA graphs, so that the host launches one thing in place of hundreds of kernels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger(__name__)
Named = dict[str, Tensor]

SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128)  # of the batches that get a graph
_TOLERANCE = 1e-2


@dataclass(frozen=True)
class _Graph:
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Tensor]
    outputs: Named


class Graphed:
    """A function of batches, with a graph for each size. It is captured on first use, on the current stream.

    Its results last until the next replay of any graph in `pool`.
    """

    def __init__(self, function: Callable[..., Named], pool: Any) -> None:
        self._function, self._pool = torch.no_grad()(function), pool
        self.graphs: dict[int, _Graph | None] = {}  # None: the capture failed, and the function runs as it is

    def __call__(self, *batches: Tensor) -> Named:
        count = len(batches[0])
        size = next((each for each in SIZES if each >= count), None)
        if size and size not in self.graphs:
            try:
                self.graphs[size] = self._capture(size, batches)
            except RuntimeError as error:
                logger.warning("Batches of %d run without a CUDA graph: %s", size, error)
                self.graphs[size] = None
        if not size or not (graph := self.graphs[size]):
            return self._function(*batches)
        for place, batch in zip(graph.inputs, batches, strict=True):
            place[:count].copy_(batch, non_blocking=True)
        graph.graph.replay()
        return {name: value[:count] for name, value in graph.outputs.items()}

    def _capture(self, size: int, batches: Sequence[Tensor]) -> _Graph:
        """A graph is used only after it has given the eager result on other input than it was captured with."""
        inputs, graph = [batch.new_zeros(size, *batch.shape[1:]) for batch in batches], torch.cuda.CUDAGraph()
        self._function(*inputs)
        graph.capture_begin(self._pool, capture_error_mode="thread_local")  # the learner's thread goes on meanwhile
        try:
            outputs = self._function(*inputs)
        finally:
            graph.capture_end()
        for place, batch in zip(inputs, batches, strict=True):
            place[: len(batch)] = batch
        graph.replay()
        for name, expected in self._function(*inputs).items():
            if not (outputs[name].float() - expected.float()).norm() <= _TOLERANCE * expected.float().norm():
                raise RuntimeError(f"its {name} are not the eager ones")
        return _Graph(graph, inputs, outputs)
