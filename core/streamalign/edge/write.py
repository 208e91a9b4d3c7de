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
from streamalign.edge.graph import WholeModel, trace
from streamalign.edge.int8 import quantized
from streamalign.encoder.halves import Trunk
from streamalign.encoder.run import Backbone
from streamalign.errors import ConfigError
from streamalign.export import Export
from streamalign.images import Region, decode
from streamalign.model.engine import Engine
from streamalign.model.predictor import Predictor

_LEAST_INT8_COSINE = 0.98
_MOST_PROBABILITY_ERROR = 0.02  # a pixel of the resized region may be rounded the other way


@torch.no_grad()
def write_onnx(export: Export, path: Path, int8: bool = False) -> dict[str, object]:
    """Returns the file's metadata."""
    engine = Engine(export.bundle, export.config.model_copy(update={"precision": "fp32"}), torch.device("cpu"))
    predictor, backbone = engine.predictor(engine.solve(export.state)), engine.backbone
    pixels = _blobs(backbone.image_size)
    model = WholeModel(_int8_trunk(backbone, pixels) if int8 else backbone.trunk, backbone.taps, predictor.scorer)
    if sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ConfigError("the model is over the 2 GB that one ONNX file can hold; try --int8, or a smaller encoder")
    proto = trace(model, pixels[:2], predictor.config.region)
    metadata = _metadata(predictor)
    proto.producer_name = "streamalign"
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    data = proto.SerializeToString()
    _check(data, model, pixels[2:], predictor.config.region, exact=not int8)
    storage.write_atomically(path, data, mode=0o600)
    return metadata


def _metadata(predictor: Predictor) -> dict[str, object]:
    config, inspection = predictor.config, predictor.solution.inspection
    return {
        "labels": predictor.solution.labels,
        "version": predictor.solution.version,
        "image_size": predictor.backbone.image_size,
        "region": config.region,
        "white_level": config.white_level,
        "novelty_threshold": 1 - config.unknown_rate,
    } | (
        {"defect_threshold": inspection.threshold}
        if inspection
        else {"sure_labels": predictor.solution.tree.names, "target_precision": config.target_precision}
    )


def _blobs(size: int) -> Tensor:
    coarse = 255 * torch.rand(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return functional.interpolate(coarse, size=size, mode="bilinear").permute(0, 2, 3, 1).byte().contiguous()


def _int8_trunk(backbone: Backbone, pixels: Tensor) -> Trunk:
    trunk = quantized(backbone.trunk)
    if trunk is None:
        raise ConfigError("int8 rounds linear layers, and this encoder's frozen part has none; leave out --int8")
    cosines = functional.cosine_similarity(backbone.tail(trunk(pixels)), backbone.tail(backbone.trunk(pixels)))
    if cosines.median() < _LEAST_INT8_COSINE:
        raise ConfigError("this encoder has outliers that 8 bits cannot hold; leave out --int8")
    return trunk


def _check(data: bytes, model: WholeModel, pixels: Tensor, region: Region | None, exact: bool) -> None:
    """In int8 the least difference becomes a whole step, so such a file only has to run."""
    images = pixels.numpy()
    [found] = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(
        ["probabilities"], {"images": images}
    )
    framed = np.stack([decode(image, pixels.shape[1], region=region) for image in images])
    error = np.abs(found - model(torch.from_numpy(framed))["probabilities"].numpy()).max()
    if not error <= (_MOST_PROBABILITY_ERROR if exact else 1):
        raise ConfigError(f"in onnxruntime this model's probabilities are off by {error:.2g}, so no file was written")
