"""LitServe with dynamic batching and a linear head. It takes the JSON body of /predict."""

import base64
import io
import os
import sys
from collections.abc import Callable
from typing import Any

import litserve
import numpy as np
import torch
import typer
from PIL import Image

from bench.speed import workload
from streamalign import Bundle
from streamalign.encoder import hardware


class Classifier(litserve.LitAPI):
    """As documented: eager fp32, and batches of 8. Tuned: the fastest type, reduced JPEG decoding, our malloc."""

    def __init__(self, tuned: bool, compiled: bool, int8: bool, batch: int, shape: str) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=0.002 if tuned else 0.05)
        self.tuned, self.compiled, self.int8, self.shape = tuned, compiled, int8, shape

    def setup(self, device: str) -> None:
        self.on, encoder = device, (workload.random_bundle(self.shape) if self.shape else Bundle.default()).encoder
        self.size, backbone = encoder.spec.image_size, encoder.build()
        self.mean, self.std = (
            255 * torch.tensor(each, device=device) for each in (encoder.spec.mean, encoder.spec.std)
        )
        self.kind = torch.bfloat16 if self.tuned and hardware.has_native_bf16(torch.device(device)) else torch.float32
        self.model = (
            torch.nn.Sequential(backbone, torch.nn.Linear(backbone.num_features, 100)).to(device, self.kind).eval()
        )
        if self.tuned:
            hardware.tune_process()
        if self.int8:
            self.model = quantized(self.model.float(), torch.randn(8, 3, self.size, self.size))
        if self.compiled:
            self.model = torch.compile(self.model)
            for count in (1, 2, 3):  # one image, then any number
                self.predict(torch.zeros(count, self.size, self.size, 3, dtype=torch.uint8))

    def decode_request(self, request: dict[str, Any]) -> torch.Tensor:
        image = Image.open(io.BytesIO(base64.b64decode(request["images"][0])))
        if self.tuned:
            image.draft(None, (self.size, self.size))
        pixels = np.array(image.convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC))
        return torch.from_numpy(pixels)

    def batch(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(inputs)

    def predict(self, images: torch.Tensor) -> list[tuple[float, int]]:
        with torch.inference_mode():
            images = ((images.to(self.on) - self.mean) / self.std).permute(0, 3, 1, 2)
            best = self.model(images.to(self.kind)).float().softmax(1).max(1)
        return list(zip(best.values.tolist(), best.indices.tolist(), strict=True))

    def encode_response(self, output: tuple[float, int]) -> dict[str, float]:
        return {"confidence": output[0], "label": output[1]}


def quantized(model: torch.nn.Module, samples: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """NNCF's post-training int8 for transformers, run by OpenVINO. Its ranges are those of `samples`."""
    os.environ["NNCF_CI"], sys.modules["openvino_telemetry"] = "1", None  # no usage reports
    import nncf
    import openvino

    converted = openvino.convert_model(model, example_input=samples[:2], input=[-1, *samples.shape[1:]])
    calibration = nncf.Dataset(list(samples[:, None].contiguous().numpy()))
    small = nncf.quantize(converted, calibration, subset_size=len(samples), model_type=nncf.ModelType.TRANSFORMER)
    compiled = openvino.compile_model(small, "CPU", {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True})
    return lambda images: torch.from_numpy(compiled(images.float().contiguous().numpy())[0])


def main(
    port: int,
    tuned: bool = False,
    compiled: bool = False,
    int8: bool = False,
    batch: int = 8,
    shape: str = "",
    device: str = "cpu",
    workers: int = 1,
    servers: int = 1,
    fast_queue: bool = False,
) -> None:
    if workers > 1:
        os.environ["OMP_NUM_THREADS"] = "1"
    api = Classifier(tuned, compiled, int8, batch, shape)
    server = litserve.LitServer(api, device, devices=1, workers_per_device=workers, timeout=120, fast_queue=fast_queue)
    server.run(host="127.0.0.1", port=port, num_api_servers=servers, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
