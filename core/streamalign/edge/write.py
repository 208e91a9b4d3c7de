"""Writes an export as an ONNX file, once onnxruntime has run it and given the model's answers."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor
from torch.nn import functional

from streamalign import storage
from streamalign.config import LearningConfig
from streamalign.edge.boxes import Boxes
from streamalign.edge.graph import WholeModel, trace
from streamalign.edge.int8 import quantized
from streamalign.encoder.halves import Trunk
from streamalign.encoder.run import Backbone
from streamalign.errors import ConfigError
from streamalign.export import Export
from streamalign.images import Framing, read_image
from streamalign.inspection.frames import FAULTS
from streamalign.inspection.inspection import Inspection
from streamalign.inspection.oddness import Layout
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor

_CPU = torch.device("cpu")
_LEAST_INT8_COSINE = 0.98
_MOST_PROBABILITY_ERROR = 0.02  # a pixel of the resized region may be rounded the other way


@torch.no_grad()
def write_onnx(export: Export, path: Path, int8: bool | None = None) -> dict[str, object]:
    """Returns the file's metadata. Unless `int8` is given, it rounds as the model's server did, or would here."""
    if int8 is None:
        int8 = "int8" in (export.ran_in or Engine(export.bundle, export.config, _CPU).backbone.precision)
    engine = Engine(export.bundle, export.config.model_copy(update={"precision": "fp32"}), _CPU)
    predictor, backbone, framing = engine.predictor(engine.solve(export.state)), engine.backbone, engine.framing
    pixels = _blobs(shape := _usual_shape(predictor, framing))
    threshold = predictor.solution.inspection.threshold if predictor.solution.inspection else None
    boxes = None if threshold is None else Boxes(threshold, predictor.config)
    model = WholeModel(backbone, _int8_trunk(backbone) if int8 else backbone.trunk, predictor.scorer, boxes)
    if sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ConfigError("the model is over the 2 GB that one ONNX file can hold; try --int8, or a smaller encoder")
    only = shape if backbone.tiling and framing.step else None
    proto = trace(model, pixels[:2], framing, only)
    metadata = _metadata(predictor) | {"precision": "int8" if int8 else "fp32"}
    proto.producer_name = "streamalign"
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    data = proto.SerializeToString()
    _check(data, model, _frames(framing, shape, bool(only)), framing, exact=not int8)
    storage.write_atomically(path, data, mode=0o600)
    return metadata


def _metadata(predictor: Predictor) -> dict[str, object]:
    config, inspection = predictor.config, predictor.solution.inspection
    return {
        "labels": predictor.labels,
        "version": predictor.solution.version,
        "image_size": predictor.backbone.image_size,
        "region": config.region,
        "white_level": config.white_level,
        "novelty_threshold": 1 - config.unknown_rate,
    } | (
        _of_inspection(inspection, config)
        if inspection
        else {"sure_labels": predictor.solution.tree.names, "target_precision": config.target_precision}
    )


def _of_inspection(inspection: Inspection, config: LearningConfig) -> dict[str, object]:
    return {
        "defect_threshold": inspection.threshold,
        "min_defect_area": config.min_defect_area,
        "faults": ("counts", *FAULTS),
    }


def _usual_shape(predictor: Predictor, framing: Framing) -> tuple[int, int]:
    inspection = predictor.solution.inspection
    layout = inspection.view.references.layout if inspection and inspection.view else Layout(1, 1)
    return framing.shape(layout.rows, layout.columns)


def _frames(framing: Framing, shape: tuple[int, int], is_fixed: bool) -> Tensor:
    """Whole frames to try the file on: of another shape than it was traced with, if it takes any."""
    left, top, right, bottom = framing.region or (0, 0, 1, 1)
    if is_fixed:
        return _blobs((round(shape[0] / (bottom - top)), round(shape[1] / (right - left))))[:1]
    return _blobs((shape[0], 2 * shape[1]) if framing.step else shape)[2:]


def _blobs(shape: tuple[int, int]) -> Tensor:
    coarse = 255 * torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return functional.interpolate(coarse, size=shape, mode="bilinear").permute(0, 2, 3, 1).byte().contiguous()


def _int8_trunk(backbone: Backbone) -> Trunk:
    trunk, pixels = quantized(backbone.trunk, backbone.int8_scheme), _blobs((backbone.side, backbone.side))
    if trunk is None:
        raise ConfigError("int8 rounds linear layers, and this encoder's frozen part has none; leave out --int8")
    cosines = functional.cosine_similarity(backbone.tail(trunk(pixels)), backbone.tail(backbone.trunk(pixels)))
    if cosines.median() < _LEAST_INT8_COSINE:
        raise ConfigError("this encoder has outliers that 8 bits cannot hold; leave out --int8")
    return trunk


def _check(data: bytes, model: WholeModel, pixels: Tensor, framing: Framing, exact: bool) -> None:
    """In int8 the least difference becomes a whole step, so such a file only has to run."""
    images = pixels.numpy()
    [found] = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(
        ["probabilities"], {"images": images}
    )
    framed = np.stack([read_image(image, framing).pixels for image in images])
    error = np.abs(found - model(torch.from_numpy(framed))["probabilities"].numpy()).max()
    if not error <= (_MOST_PROBABILITY_ERROR if exact else 1):
        raise ConfigError(f"in onnxruntime this model's probabilities are off by {error:.2g}, so no file was written")
