"""The Open Inference Protocol, byte for byte. `make check-triton` runs Triton's own client."""

import base64
import json
import struct

import numpy as np
import pytest

from tests.support import tiny

KEY = "predict-0123456789abcdef"
ADMIN = "admin-0123456789abcdef"
LENGTH = "Inference-Header-Content-Length"
ARRAYS = np.stack([tiny.pixels(kind, 900)[:24] for kind in (0, 1, 9)])  # not square, so that swapped sides would show
FILES = [*map(tiny.encoded, ARRAYS)]
PACKED = b"".join(struct.pack("<I", len(each)) + each for each in FILES)


@pytest.fixture(scope="module")
def server(make_shared_server):
    server = make_shared_server({"method": "memory"}, key=ADMIN, admin_keys=ADMIN, predict_keys=KEY, max_images=64)
    server.start().client.learn(*tiny.batch(0, size=64), wait=True)
    server.http.headers["Authorization"] = f"Bearer {KEY}"
    return server


def infer(server, datatype, shape, data, model="default", headers=None, **fields):
    is_binary = isinstance(data, bytes)
    content = {"parameters": {"binary_data_size": len(data)}} if is_binary else {"data": data}
    tensor = {"name": "images", "datatype": datatype, "shape": shape} | content
    text = json.dumps({"inputs": [tensor]} | fields).encode()
    headers = ({LENGTH: str(len(text))} if is_binary else {}) | (headers or {})
    return server.http.post(f"/v2/models/{model}/infer", content=text + data if is_binary else text, headers=headers)


@pytest.mark.parametrize(
    "tensor",
    [
        ("BYTES", [3], PACKED),
        ("BYTES", [3, 1], [[base64.b64encode(each).decode()] for each in FILES]),
        ("UINT8", ARRAYS.shape, ARRAYS.tobytes()),
        ("UINT8", ARRAYS.shape, ARRAYS.tolist()),
    ],
    ids=["files", "base64", "array", "numbers"],
)
def test_each_input_gets_the_answers_of_predict(server, tensor):
    expected, answer = server.client.predict(FILES).predictions, infer(server, *tensor, id="mine").json()
    assert (answer["id"], answer["model_name"], answer["model_version"]) == ("mine", "default", "1")
    found = {each["name"]: each["data"] for each in answer["outputs"]}
    for name in ("label", "confidence", "novelty", "unknown"):
        assert found[name] == pytest.approx([getattr(each, name) for each in expected])
    declared = server.http.get("/v2/models/default").json()["outputs"]
    assert [(each["name"], each["datatype"]) for each in answer["outputs"]] == [
        (e["name"], e["datatype"]) for e in declared
    ]


def test_binary_outputs_of_an_inspection_model_and_its_record(server):
    server.client.create_model("line", tiny.LEARNING | {"good": ["k0"], "method": "memory", "keep": "rejects"})
    assert server.http.get("/v2/models/line/ready").status_code == 409
    admin, (images, labels) = {"Authorization": f"Bearer {ADMIN}"}, tiny.batch(0, [0], 64)
    files = [("images", each) for each in images]
    server.http.post("/models/line/learn?wait=true", files=files, data={"labels": labels}, headers=admin)
    assert server.http.get("/v2/models/line/versions/1/ready").json() == {"name": "line", "ready": True}

    parts = np.stack([tiny.pixels(0, 900, noise=5), tiny.pixels(5, 0)])
    outputs = [{"name": "verdict"}, {"name": "id", "parameters": {"binary_data": False}}, {"name": "defect_score"}]
    response = infer(
        server, "UINT8", parts.shape, parts.tobytes(), "line", outputs=outputs, parameters={"binary_data_output": True}
    )
    end = int(response.headers[LENGTH])
    verdicts, ids, _ = json.loads(response.content[:end])["outputs"]
    (kept,) = server.http.get("/models/line/predictions", headers=admin).json()["predictions"]
    assert (verdicts["parameters"], ids["data"]) == ({"binary_data_size": 18}, ["", kept["id"]])
    assert response.content[end : end + 18] == b"\4\0\0\0pass\6\0\0\0reject"
    assert struct.unpack("<2f", response.content[end + 18 :])[1] == pytest.approx(kept["defect_score"])


def test_health_needs_no_key_and_all_else_does(server):
    stranger = {"Authorization": ""}
    for path in ("/v2/health/live", "/v2/health/ready"):
        assert server.http.get(path, headers=stranger).status_code == 200
    for path in ("/v2", "/v2/models/default", "/v2/models/default/ready"):
        refusal = server.http.get(path, headers=stranger)
        assert (refusal.status_code, [*refusal.json()], server.http.get(path).status_code) == (401, ["error"], 200)
    assert infer(server, "BYTES", [3], PACKED, headers=stranger).status_code == 401


@pytest.mark.parametrize(
    ("tensor", "options", "status", "words"),
    [
        (("BYTES", [3], PACKED), {"model": "absent"}, 404, "no model named"),
        (("BYTES", [3], PACKED), {"model": "default/versions/2"}, 404, "at version 1"),
        (("BYTES", [3], PACKED), {"outputs": [{"name": "logits"}]}, 422, "use label"),
        (("BYTES", [3], PACKED), {"inputs": []}, 422, "named `images`"),
        (("BYTES", [3], PACKED), {"headers": {LENGTH: "99999999"}}, 422, "the body has"),
        (("BYTES", [3], PACKED), {"headers": {"Content-Encoding": "gzip"}}, 415, "compressed"),
        (("BYTES", [3], PACKED[:-1]), {}, 422, "not 3 files"),
        (("BYTES", [2], PACKED), {}, 422, "not 2 files"),
        (("BYTES", [1], b"\3\0\0\0abc"), {}, 415, "image 0 is not an image"),
        (("BYTES", [1], [7]), {}, 422, "base64"),
        (("BYTES", [0], b""), {}, 422, "at least one"),
        (("BYTES", [65], b""), {}, 413, "max_images"),
        (("UINT8", [1, 1, 1, 3], [[[[[[[[[0]]]]]]]]] * 250_000), {}, 413, "send binary tensors"),
        (("FP32", [1, 3, 2, 2], bytes(48)), {}, 422, "UINT8 [N, H, W, 3]"),
        (("UINT8", [1, 0, 2, 3], b""), {}, 422, "UINT8 [N, H, W, 3]"),
        (("UINT8", [1, 10**5, 10**5, 3], bytes(3)), {}, 422, "not the shape"),
        (("UINT8", [1, 1, 1, 3], [1, 2, 256]), {}, 422, "0 to 255"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_its_cause_in_the_protocols_form(server, tensor, options, status, words):
    response = infer(server, *tensor, **options)
    assert (response.status_code, [*response.json()]) == (status, ["error"])
    assert words in response.json()["error"]
