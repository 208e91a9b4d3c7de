"""The fast path of prediction. On a GPU it has a high-priority stream, and replays the frozen view as CUDA graphs."""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor

from streamalign.encoder.run import Backbone
from streamalign.model.predictor import Encoded, Prediction, Predictor

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Graph:
    graph: "torch.cuda.CUDAGraph"
    pixels: Tensor
    hidden: Tensor
    features: Tensor


def buckets(largest: int) -> list[int]:
    """Batch sizes that get a graph: powers of two, up to the first that holds `largest`."""
    return [1 << power for power in range((largest - 1).bit_length() + 1)]


class PredictionLane:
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

    def predict(self, predictor: Predictor, pixels: Tensor, top_k: int) -> tuple[list[Prediction], Tensor]:
        """The predictions, and the frozen features [N, d]."""
        if self._stream is None:
            encoded = Encoded(*self._frozen(pixels))
            return predictor.predict(encoded, top_k), encoded.features
        with torch.cuda.stream(self._stream):
            hidden, features = self._replay(pixels)
            encoded = Encoded(hidden, features.cpu())
            return predictor.predict(encoded, top_k), encoded.features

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
