"""LitServe with dynamic batching and a linear head, on the default backbone. It takes the JSON body of /predict."""

import base64
import io
from typing import Any

import litserve
import numpy as np
import torch
import typer
from PIL import Image

from streamalign import Bundle
from streamalign.encoder import hardware


class Classifier(litserve.LitAPI):
    """As documented: eager fp32, and batches of 8. Tuned: the fastest type, reduced JPEG decoding, our malloc."""

    def __init__(self, tuned: bool, compiled: bool, batch: int) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=0.002 if tuned else 0.05)
        self.tuned, self.compiled = tuned, compiled

    def setup(self, device: str) -> None:
        encoder = Bundle.default().encoder
        self.size, backbone = encoder.spec.image_size, encoder.build()
        self.mean, self.std = (255 * torch.tensor(each) for each in (encoder.spec.mean, encoder.spec.std))
        self.kind = torch.bfloat16 if self.tuned and hardware.has_native_bf16(torch.device(device)) else torch.float32
        self.model = torch.nn.Sequential(backbone, torch.nn.Linear(backbone.num_features, 100)).to(self.kind).eval()
        if self.tuned:
            hardware.keep_freed_memory()
        if self.compiled:
            self.model = torch.compile(self.model)
            for count in (1, 2, 3):  # one image, then any number
                self.predict(torch.zeros(count, self.size, self.size, 3).permute(0, 3, 1, 2))

    def decode_request(self, request: dict[str, Any]) -> torch.Tensor:
        image = Image.open(io.BytesIO(base64.b64decode(request["images"][0])))
        if self.tuned:
            image.draft(None, (self.size, self.size))
        pixels = np.array(image.convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC))
        return (torch.from_numpy(pixels) - self.mean) / self.std

    def batch(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(inputs).permute(0, 3, 1, 2)

    def predict(self, images: torch.Tensor) -> list[tuple[float, int]]:
        with torch.inference_mode():
            best = self.model(images.to(self.kind)).float().softmax(1).max(1)
        return list(zip(best.values.tolist(), best.indices.tolist(), strict=True))

    def encode_response(self, output: tuple[float, int]) -> dict[str, float]:
        return {"confidence": output[0], "label": output[1]}


def main(port: int, tuned: bool = False, compiled: bool = False, batch: int = 8) -> None:
    server = litserve.LitServer(Classifier(tuned, compiled, batch), accelerator="cpu", timeout=120)
    server.run(host="127.0.0.1", port=port, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
