"""Triton's own client, with its defaults, against /predict: python -m bench.line.triton

It runs the example of docs/triton.md, and compares answers and rates on the default encoder, for 640×480 photos.
"""

import contextlib
import http.client
import io
import re

import numpy as np
import tritonclient.http as triton
from PIL import Image

from bench.line.common import compare, in_turns, serving
from bench.speed.workload import photo
from deploy.checks.common import ROOT, require

ROUNDS, IMAGES = 12, 8


def tensor(values: np.ndarray) -> list[triton.InferInput]:
    kind = "BYTES" if values.dtype == object else "UINT8"
    return [triton.InferInput("images", values.shape, kind).set_data_from_numpy(values)]


def main() -> None:
    photos = [photo(seed) for seed in range(IMAGES)]
    files, arrays = np.array(photos, dtype=object), np.stack([Image.open(io.BytesIO(each)) for each in photos])
    with serving() as server, contextlib.chdir(server.folder):
        server.client.learn(
            [photo(100 + seed) for seed in range(32)], [f"größe {at % 4}" for at in range(32)], wait=True
        )
        (server.folder / "photo.jpg").write_bytes(photos[0])
        (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/triton.md").read_text(), re.DOTALL)
        exec(example.replace("8000", str(server.port)), {})

        client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
        require(client.is_server_live() and not client.is_model_ready("absent"), "health is wrong")
        require(client.get_server_metadata()["name"] == client.get_model_metadata("default")["platform"], "metadata")
        # A JPEG is decoded at a reduced size, so an array's equal is a file without loss.
        for values, equal in ((files, photos), (arrays, [*map(_png, arrays)])):
            found, expected = client.infer("default", tensor(values)), server.client.predict(equal).predictions
            require([*map(bytes.decode, found.as_numpy("label"))] == [each.label for each in expected], "labels differ")
            for name in ("confidence", "novelty"):
                same = np.allclose(found.as_numpy(name), [getattr(each, name) for each in expected], atol=1e-5)
                require(same, f"{name} differs")
        try:
            client.infer("default", tensor(np.array([b"text"], dtype=object)))
            require(False, "text was taken for an image")
        except triton.InferenceServerException as error:
            require("is not an image" in error.message(), f"the client was told: {error}")

        plain = http.client.HTTPConnection("127.0.0.1", server.port)

        def predict() -> None:
            plain.close()  # it may have been idle for too long
            for each in photos:
                plain.request("POST", "/predict", each)
                require(b"label" in plain.getresponse().read(), "/predict failed")

        def infer(values: np.ndarray) -> None:
            for at in range(IMAGES):
                client.infer("default", tensor(values[at : at + 1]))

        contestants = {"/predict": predict, "files": lambda: infer(files), "arrays": lambda: infer(arrays)}
        require(compare("one image a request", in_turns(server, contestants, ROUNDS, IMAGES), "/predict"), "too slow")
    print("PASSED")


def _png(array: np.ndarray) -> bytes:
    Image.fromarray(array).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


if __name__ == "__main__":
    main()
