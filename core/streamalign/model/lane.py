"""The fast path of prediction. On a GPU it has a high-priority stream, and replays the frozen view as CUDA graphs."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.encoder.encoded import Encoded
from streamalign.encoder.run import Backbone
from streamalign.model.predictor import Predictor
from streamalign.model.scorer import Scores

logger = logging.getLogger(__name__)
Ask = tuple[Predictor, slice, int]  # with its rows of the batch, and its top k


@dataclass(frozen=True)
class _Graph:
    graph: "torch.cuda.CUDAGraph"
    pixels: Tensor
    hidden: Tensor
    features: Tensor


def buckets(largest: int) -> list[int]:
    """Batch sizes that get a graph: powers of two, up to the first that holds `largest`."""
    return [1 << power for power in range((largest - 1).bit_length() + 1)]


class Lane:
    """For one thread. Making it warms the encoder up, and must not overlap other work on the GPU."""

    def __init__(self, backbone: Backbone, largest: int) -> None:
        self._backbone = backbone
        self._graphs: dict[int, _Graph] = {}
        self._stream = torch.cuda.Stream(backbone.device, priority=-1) if backbone.device.type == "cuda" else None
        self._frozen(backbone.blank(largest))
        if self._stream:
            try:
                with torch.cuda.device(backbone.device):
                    self._graphs = {size: self._capture(size) for size in buckets(largest)}
            except RuntimeError as error:
                logger.warning("Predicting without CUDA graphs: %s", error)
            torch.cuda.synchronize(backbone.device)

    def predict(self, pixels: Tensor, asks: Sequence[Ask]) -> list[Scores]:
        """One pass of the trunk, and then each predictor on its rows. The results are on the CPU."""
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            if any(predictor.needs_patches for predictor, _, _ in asks):
                hidden, patches = self._backbone.tapped(pixels)
                encoded = Encoded(hidden, self._backbone.features(hidden), patches=patches)
            else:
                encoded = Encoded(*self._replay(pixels))
            bests = [predictor.best(predictor.scores(encoded[rows]), top_k) for predictor, rows, top_k in asks]
            return [{name: value.cpu() for name, value in best.items()} for best in bests]

    def _frozen(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self._backbone.hidden(pixels)
        return hidden, self._backbone.features(hidden)

    def _replay(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        count = len(pixels)
        if (graph := self._graphs.get(buckets(count)[-1])) is None:
            return self._frozen(pixels)
        graph.pixels[:count].copy_(pixels.pin_memory(), non_blocking=True)
        graph.graph.replay()
        return graph.hidden[:count], graph.features[:count]

    def _capture(self, size: int) -> _Graph:
        """A graph is used only after it has given the eager result on other pixels than it was captured with."""
        pixels = self._backbone.blank(size).to(self._backbone.device)
        self._frozen(pixels)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            hidden, features = self._frozen(pixels)
        pixels.random_(256)
        graph.replay()
        expected = self._frozen(pixels)[1]
        if not (features - expected).norm() <= 1e-2 * expected.norm():
            raise RuntimeError(f"the graph for {size} images does not give the eager result")
        return _Graph(graph, pixels, hidden, features)
