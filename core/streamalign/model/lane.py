"""The path of a served prediction: one pass of the trunk, and then each model's scorer on its rows.

On a GPU both are CUDA graphs on a stream of high priority, and the host does not wait until it asks for the results.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from streamalign.encoder import cores
from streamalign.encoder.encoded import Encoded
from streamalign.encoder.graphs import SIZES, Graphed, Named
from streamalign.encoder.halves import sharing_copy
from streamalign.encoder.run import Backbone
from streamalign.model.predictor import Predictor
from streamalign.model.scorer import Scorer, Scores

Ask = tuple[Predictor, slice, int]  # with its rows of the batch, and its top k
Results = Callable[[], list[Scores]]  # waits for each ask's best classes, on the CPU


def lane_for(backbone: Backbone) -> "Lane":
    return CudaLane(backbone) if backbone.device.type == "cuda" else Lane(backbone)


def batch_size(backbone: Backbone) -> int:
    return SIZES[-1] if backbone.device.type == "cuda" else backbone.chunk * cores.workers()


class Lane:
    """For one thread. It does not keep its backbone alive."""

    overlaps = False  # whether the host is free between `start` and the results

    def __init__(self, backbone: Backbone) -> None:
        self._backbone: Backbone = weakref.proxy(backbone)

    def warm_up(self) -> None:
        self._frozen(False, self._backbone.blank(batch_size(self._backbone)))

    def start(self, pixels: Sequence[Tensor], asks: Sequence[Ask]) -> Results:
        encoded = Encoded(**self._frozen(_needs_patches(asks), torch.cat(list(pixels))))
        bests = [predictor.best(predictor.scores(encoded[rows]), top_k) for predictor, rows, top_k in asks]
        return lambda: bests

    def _frozen(self, with_patches: bool, pixels: Tensor) -> Named:
        """In the order that a scorer takes them."""
        hidden, patches = self._backbone.tapped(pixels) if with_patches else (self._backbone.hidden(pixels), None)
        return {"hidden": hidden, "features": self._backbone.features(hidden)} | (
            {} if patches is None else {"patches": patches}
        )


class CudaLane(Lane):
    overlaps = True

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self._copying, self._running = (torch.cuda.Stream(backbone.device, priority=-1) for _ in range(2))
        pool = torch.cuda.graph_pool_handle()
        self._trunks = {each: Graphed(functools.partial(self._frozen, each), pool) for each in (False, True)}
        self._moulds: dict[Hashable, _Mould] = {}
        self._fitted = weakref.WeakKeyDictionary[Predictor, tuple[Hashable, list[Tensor]]]()

    @property
    def captures(self) -> list[bool]:
        """Whether each capture so far gave a graph."""
        functions = (*self._trunks.values(), *(mould.run for mould in self._moulds.values()))
        return [graph is not None for each in functions for graph in each.graphs.values()]

    def warm_up(self) -> None:
        with torch.cuda.stream(self._running):
            for size in reversed(SIZES):  # the largest first, so that the others fit in its memory
                self._trunks[False](self._backbone.blank(size).random_(256).to(self._backbone.device))
        self._running.synchronize()

    def start(self, pixels: Sequence[Tensor], asks: Sequence[Ask]) -> Results:
        staged = torch.empty(sum(map(len, pixels)), *pixels[0].shape[1:], dtype=torch.uint8, pin_memory=True)
        np.concatenate([each.numpy() for each in pixels], out=staged.numpy())
        with torch.cuda.stream(self._copying):
            batch = staged.to(self._backbone.device, non_blocking=True)
        self._running.wait_stream(self._copying)
        batch.record_stream(self._running)
        bests = []
        with torch.cuda.stream(self._running):
            frozen = self._trunks[_needs_patches(asks)](batch).values()
            for predictor, rows, top_k in asks:
                best = predictor.best(
                    self._mould(predictor).run(*[each[rows] for each in frozen][: 2 + predictor.needs_patches]), top_k
                )
                bests.append({name: value.to("cpu", non_blocking=True, copy=True) for name, value in best.items()})
        done = self._running.record_event(torch.cuda.Event(blocking=True))

        def results() -> list[Scores]:
            done.synchronize()
            return bests

        return results

    def _mould(self, predictor: Predictor) -> "_Mould":
        """The graphs for this shape of scorer, filled with this one's values."""
        if predictor not in self._fitted:
            buffers = dict(predictor.scorer.named_buffers(remove_duplicate=False))
            shapes = tuple((name, each.shape) for name, each in buffers.items())
            self._fitted[predictor] = (shapes, predictor.scorer.decides), [*buffers.values()]
        key, values = self._fitted[predictor]
        if key not in self._moulds:
            self._running.synchronize()  # the graphs of shapes that no model has any longer go, with their memory
            in_use = {each for each, _ in self._fitted.values()}
            self._moulds = {each: mould for each, mould in self._moulds.items() if each in in_use} | {
                key: _Mould(predictor.scorer)
            }
        mould = self._moulds[key]
        if mould.values is not values:
            torch._foreach_copy_(mould.buffers, values)
            mould.values = values
        return mould


class _Mould:
    """A copy of a scorer whose buffers stay in place, so that new weights are a copy and not a new capture."""

    def __init__(self, scorer: Scorer) -> None:
        copy = sharing_copy(scorer)
        for module in copy.modules():
            for name, value in list(module.named_buffers(recurse=False, remove_duplicate=False)):
                module.register_buffer(name, value.clone())
        self.buffers = [value for _, value in copy.named_buffers(remove_duplicate=False)]
        self.values: list[Tensor] = []
        self.run = Graphed(copy, torch.cuda.graph_pool_handle())


def _needs_patches(asks: Sequence[Ask]) -> bool:
    return any(predictor.needs_patches for predictor, _, _ in asks)
