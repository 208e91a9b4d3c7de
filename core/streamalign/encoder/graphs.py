"""Replays a function as CUDA graphs, so that the host launches one thing in place of hundreds of kernels."""

import functools
import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.encoder import hardware
from streamalign.tensors import copies, grown

logger = logging.getLogger(__name__)
Named = dict[str, Tensor]

SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128)  # of the batches that get a graph
_TOLERANCE = 1e-2

# Graphs from one stream share a cuBLAS workspace, and destroying one frees it under the others (PyTorch issue 193402).
# So none is ever destroyed. One that is out of use gives up its tensors, and keeps only its list of kernels.
captured: list["torch.cuda.CUDAGraph"] = []
failures: list[str] = []  # why something runs without a graph
_capturing = ThreadPoolExecutor(1, "capture")  # a process can capture one graph at a time


class Graphed:
    """`function(*batches, **weights)`, with a graph for each shape. Without a GPU it is the function itself.

    A batch is padded to the next of SIZES. A weight is any other input, and must never change in place. An `urgent`
    call does not wait for a capture: it runs eagerly until its graph is ready.
    """

    def __init__(self, name: str, function: Callable[..., Named], device: torch.device, urgent: bool = False) -> None:
        self._name, self._function, self._urgent = name, torch.no_grad()(function), urgent
        self._pool = _pool(device, urgent) if hardware.has_graphs(device) else None
        self._graphs: dict[Hashable, Future[_Graph | None]] = {}
        self._weights: dict[Hashable, _Weights] = {}

    def __call__(self, *batches: Tensor, **weights: Tensor) -> Named:
        size = next((each for each in SIZES if each >= len(batches[0])), None) if batches else 0
        if not self._pool or size is None:
            return self._function(*batches, **weights)
        shapes = tuple((name, each.shape, each.dtype) for name, each in weights.items())
        if (key := (size, shapes, *((each.shape[1:], each.dtype) for each in batches))) not in self._graphs:
            if shapes not in self._weights:
                self._weights[shapes] = _Weights(weights)
            stream, places = torch.cuda.current_stream(self._pool.device), self._weights[shapes]
            capture = functools.partial(self._capture, self._pool, stream, size, batches, weights, places)
            self._graphs[key] = _capturing.submit(capture)
        future = self._graphs[key]
        graph = None if self._urgent and not future.done() else future.result()
        return graph.replay(batches, weights) if graph else self._function(*batches, **weights)

    def _capture(
        self,
        pool: "_Pool",
        stream: "torch.cuda.Stream",
        size: int,
        batches: Sequence[Tensor],
        weights: Named,
        places: "_Weights",
    ) -> "_Graph | None":
        """A graph is used only after it has given the eager result, on other input than it was captured with."""
        try:
            with torch.cuda.stream(stream):
                expected = self._function(*(grown(each, size) for each in batches), **weights)  # and warms up
                inputs = [each.new_zeros(size, *each.shape[1:]) for each in batches]
                recorded, outputs = pool.capture(lambda: self._function(*inputs, **places.tensors))
                graph = _Graph(pool, recorded, inputs, places, outputs)
                _compare(graph.replay(batches, weights), _rows(expected, batches))
        except Exception as error:
            failures.append(f"{self._name}{f' for {size} images' if size else ''} runs without a CUDA graph: {error}")
            logger.warning(failures[-1])
            return None
        return graph


def await_captures() -> None:
    _capturing.submit(int).result()


class _Pool:
    """Graphs that share their working memory, and so must take turns."""

    def __init__(self, device: torch.device, urgent: bool) -> None:
        self.device, self.lock = device, threading.Lock()
        self._stream = torch.cuda.Stream(device, priority=-urgent)  # it only records, so its workspace is the graphs'
        self._memory = torch.cuda.graph_pool_handle()
        self._replaying: torch.cuda.Stream | None = None

    def capture(self, call: Callable[[], Named]) -> tuple["torch.cuda.CUDAGraph", Named]:
        captured.append(graph := torch.cuda.CUDAGraph())
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._memory, capture_error_mode="thread_local")  # other threads go on meanwhile
            try:
                return graph, call()
            finally:
                try:
                    graph.capture_end()
                except RuntimeError:
                    spoiled, self._memory = self._memory, torch.cuda.graph_pool_handle()
                    hardware.leave_capture(spoiled)
                    raise

    def take_turn(self) -> None:
        """The lock orders the launches, and this the work of callers on different streams."""
        stream = torch.cuda.current_stream(self.device)
        if self._replaying is not None and self._replaying != stream:
            stream.wait_stream(self._replaying)
        self._replaying = stream


_pool = functools.cache(_Pool)  # PyTorch has only 32 streams of a priority, and then hands out the same again


class _Weights:
    """Tensors that stay in place, so that new weights are a copy and not a new capture."""

    def __init__(self, like: Named) -> None:
        self.tensors = {name: torch.zeros_like(value) for name, value in like.items()}
        self._sources: dict[str, weakref.ref[Tensor]] = {}

    def load(self, weights: Named) -> None:
        by_type: dict[torch.dtype, list[str]] = {}  # one kernel copies all tensors of a type
        for name, value in weights.items():
            if name not in self._sources or self._sources[name]() is not value:
                by_type.setdefault(value.dtype, []).append(name)
        for names in by_type.values():
            torch._foreach_copy_([self.tensors[name] for name in names], [weights[name] for name in names])
            self._sources |= {name: weakref.ref(weights[name]) for name in names}


@dataclass(frozen=True)
class _Graph:
    pool: _Pool
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Tensor]
    weights: _Weights
    outputs: Named

    @torch.no_grad()
    def replay(self, batches: Sequence[Tensor], weights: Named) -> Named:
        """The results are copies, since the pool's next replay may write over the outputs."""
        with self.pool.lock:
            self.pool.take_turn()
            for place, batch in zip(self.inputs, batches, strict=True):
                place[: len(batch)].copy_(batch, non_blocking=True)
            self.weights.load(weights)
            self.graph.replay()
            return dict(zip(self.outputs, copies(_rows(self.outputs, batches).values()), strict=True))


def _rows(outputs: Named, batches: Sequence[Tensor]) -> Named:
    return {name: value[: len(batches[0])] for name, value in outputs.items()} if batches else outputs


def _compare(found: Named, expected: Named) -> None:
    """Outputs named `group/…` are judged together. Alone, a small one could differ by the order of a sum."""
    for group, members in itertools.groupby(expected, lambda name: name.partition("/")[0]):
        names = list(members)
        ours, theirs = (torch.cat([each[name].flatten().float() for name in names]) for each in (found, expected))
        finite = theirs.isfinite()
        if not (ours - theirs).where(finite, 0).norm() <= _TOLERANCE * theirs.where(finite, 0).norm():
            raise RuntimeError(f"its {group} are not the eager ones")
