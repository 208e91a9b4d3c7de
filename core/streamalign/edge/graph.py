"""Traces a model's trunk and scorer into one ONNX graph, from `images` to scores."""

import logging
import warnings

import onnx
import onnx.compose
import torch
from torch import Tensor, nn

from streamalign.edge.boxes import Boxes
from streamalign.edge.framing import OPSET, framing
from streamalign.encoder.colours import colours
from streamalign.encoder.halves import Trunk
from streamalign.encoder.run import Backbone
from streamalign.images import Framing
from streamalign.model.scorer import Scorer

_OUTPUTS = ("probabilities", "novelty", "sure_label", "defect_score", "heatmap", "faults", "regions")
_FP16_MAX = torch.finfo(torch.float16).max


class WholeModel(nn.Module):
    """uint8 pixels [N, H, W, 3], as the model frames them, to the file's outputs."""

    def __init__(self, backbone: Backbone, trunk: Trunk, scorer: Scorer, boxes: Boxes | None) -> None:
        super().__init__()
        self.backbone, self.trunk, self.taps, self.scorer = backbone, trunk, backbone.taps, scorer
        self.boxes = boxes

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        # Both pass through fp16, as they do in the server.
        if self.scorer.needs_patches:
            hidden, patches = self.backbone.tap(self.trunk, pixels)
        else:
            hidden, patches = self.trunk(self.backbone.overview(pixels)).clamp(-_FP16_MAX, _FP16_MAX).half(), None
        hues = colours(pixels) if self.scorer.needs_colours else None
        scores = self.scorer(hidden, None, patches, hues)
        if self.boxes:
            scores["regions"] = self.boxes(scores["heat"], scores["faults"], scores["defect_score"])
        return {
            name: scores[name].float() if scores[name].is_floating_point() else scores[name]
            for name in _OUTPUTS
            if name in scores
        }


def trace(model: WholeModel, pixels: Tensor, seen: Framing, only: tuple[int, int] | None) -> onnx.ModelProto:
    """`pixels` holds at least two images, or their number would be taken as fixed. See `framing` for `only`."""
    sides = {1: "rows", 2: "columns"} if seen.step and not only else {}
    # The exporter's remarks are about its own internals.
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model.eval(),
            (pixels,),
            input_names=["pixels"],
            output_names=list(model(pixels)),
            dynamic_shapes=({0: "N"} | sides,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    body = program.model_proto
    graph = body.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    front = onnx.compose.add_prefix(framing(seen, body.ir_version, only), "framing/", rename_inputs=False)
    return onnx.compose.merge_models(front, body, [("framing/pixels", "pixels")], name="streamalign", doc_string="")
