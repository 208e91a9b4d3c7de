"""The HTTP contract, on one real server."""

import base64
import io
import json
import os
import socket
import struct
import subprocess
import threading
import zlib

import httpx
import psutil
import pytest
from PIL import Image

from streamalign_client import ServerError
from streamalign_server.api import accounts
from tests.support import tiny


@pytest.fixture(scope="module")
def server(make_shared_server):
    limits = {"max_body_bytes": 3_000_000, "max_images": 40, "wait_seconds": 3, "max_classes": 12}
    server = make_shared_server(**limits).start()
    assert server.http.post("/predict", content=tiny.png(0)).status_code == 409
    server.client.learn(*tiny.batch(0), wait=True)
    return server


def files(images):
    return [("images", (f"photo{index}.png", image)) for index, image in enumerate(images)]


def b64(image):
    return base64.b64encode(image).decode()


def claims_size(width, height):
    data = bytearray(tiny.png(0))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def test_learn_is_queued_then_applied(server):
    images, labels = tiny.batch(1)
    response = server.http.post("/learn", files=files(images), data={"labels": labels})
    version = response.json()["version"]
    assert response.status_code == 202
    assert response.json() == {
        "version": version,
        "kind": "learn",
        "samples": 16,
        "status": "queued",
        "duplicate": False,
        "warnings": [],
    }
    assert server.client.predict([tiny.png(2, 5)], min_version=version).version >= version
    report = server.client.update(version)
    assert (report.status, report.accuracy_before, report.new_classes) == ("applied", 1.0, [])
    assert report.loss > 0


def test_json_multipart_and_raw_bodies_give_one_answer(server):
    image = tiny.png(1, 42)
    answers = [
        server.http.post("/predict?top_k=2", **body).json()["predictions"]
        for body in (
            {"content": image},
            {"content": image, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
            {"files": files([image])},
            {"json": {"images": [b64(image)]}},
            {"json": {"images": ["data:image/png;base64," + base64.encodebytes(image).decode()]}},
        )
    ]
    assert all(answer == answers[0] for answer in answers)
    assert set(answers[0][0]) == {"label", "confidence", "unknown", "novelty", "top", "sure_label"}
    assert (answers[0][0]["label"], len(answers[0][0]["top"])) == ("k1", 2)


def test_labels_have_one_spelling_and_case_gets_a_warning(server):
    body = {"images": [b64(tiny.png(7, seed)) for seed in range(5)], "labels": [3, " 3 ", "cafe\u0301", "café", "K1"]}
    response = server.http.post("/learn?wait=true", json=body)
    assert response.status_code == 200
    assert response.json()["new_classes"] == ["3", "café", "K1"]
    assert "'K1' differs from 'k1' only by case" in response.json()["warnings"][0]


GOOD, OTHER = tiny.png(0), tiny.png(1)


@pytest.mark.parametrize(
    ("images", "labels", "status", "index", "code", "words"),
    [
        ([GOOD, OTHER[:200]], ["a", "b"], 422, 1, "broken_image", "photo1.png"),
        ([GOOD, b"%PDF-1.7 hello"], ["a", "b"], 415, 1, "unsupported_format", "image 1"),
        ([b"", GOOD], ["a", "b"], 422, 0, "empty_image", "image 0"),
        ([GOOD, OTHER], ["a", "  "], 422, 1, "missing_label", "item 1"),
        ([GOOD, OTHER], ["a"], 422, 1, "count_mismatch", "2 images and 1 labels"),
        ([GOOD], [], 422, 0, "count_mismatch", "0 labels"),
        ([GOOD], ["x" * 257], 422, 0, "label_too_long", "256"),
        ([GOOD], ["a\x1b[2Jb"], 422, 0, "invalid_label", "control character"),
        ([GOOD, claims_size(100_000, 100_000)], ["a", "b"], 413, 1, "too_many_pixels", "80,000,000"),
        ([GOOD] * 20, [f"new{n}" for n in range(20)], 422, 19, "too_many_classes", "max_classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_item_is_named_and_nothing_is_learned(server, images, labels, status, index, code, words):
    before = server.client.model().accepted_version
    response = server.http.post("/learn", files=files(images), data={"labels": labels})
    problem = response.json()
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert [(error["index"], error["code"]) for error in problem["errors"]] == [(index, code)]
    assert words in problem["detail"]
    assert server.client.model().accepted_version == before


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"json": {"images": ["http://localhost/cat.png"], "labels": ["a"]}}, 422, "fetches no URLs"),
        ({"json": {"images": [b64(GOOD)], "labels": [None]}}, 422, "missing"),
        ({"json": {"images": [b64(GOOD)], "labels": [True]}}, 422, "labels.0"),
        ({"json": {"images": [b64(GOOD)]}}, 422, "labels"),
        ({"json": {"images": [], "labels": []}}, 422, "at least one"),
        ({"content": GOOD, "headers": {"Content-Type": "application/json"}}, 422, "JSON"),
        ({"content": GOOD}, 415, "multipart"),
        ({"files": [("image", GOOD)]}, 422, "'image'"),
        ({"files": files([GOOD] * 41)}, 413, "max_images"),
        ({"json": {"images": ["x"] * 41, "labels": []}}, 413, "max_images"),
        ({"files": files([bytes(3_000_001)])}, 413, "3,000,000"),
        ({"content": [bytes(1_000_000)] * 4, "headers": {"Content-Type": "application/json"}}, 413, "3,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_short_reason(server, body, status, words):
    response = server.http.post("/learn", **body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert len(response.content) < 1000


def test_huge_claims_are_refused_without_the_memory_for_them(server):
    gif = b"GIF89a" + struct.pack("<HHBBB", 1, 1, 0x80, 0, 0) + bytes(6) + b"\x21\xf9\x04\x08\0\0\0\0"
    gif += b"," + struct.pack("<HHHHB", 0, 0, 65535, 65535, 0) + b"\x02\x01\0\0;"
    process = psutil.Process(server.process.pid)
    uncapped = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + (1 << 30), uncapped[1]))
    try:
        codes = [
            server.http.post("/predict", content=each).json()["code"] for each in (gif, claims_size(100_000, 100_000))
        ]
    finally:
        process.rlimit(psutil.RLIMIT_AS, uncapped)
    assert codes == ["too_many_pixels"] * 2


def test_a_48_megapixel_photo_is_inside_the_limits(server):
    photo = io.BytesIO()
    Image.fromarray(tiny.pixels(2, 0, noise=0)).resize((8000, 6000), Image.Resampling.NEAREST).save(photo, "JPEG")
    assert server.client.predict([photo.getvalue()]).predictions[0].label == "k2"


def test_an_idempotency_key_gives_the_first_version(server):
    first = server.client.learn(*tiny.batch(2), idempotency_key="once")
    images, labels = tiny.batch(2)
    as_json = {"images": [*map(b64, images)], "labels": labels}
    again = server.http.post("/learn?wait=true", json=as_json, headers={"Idempotency-Key": "once"}).json()
    assert (again["version"], again["duplicate"], again["status"]) == (first.version, True, "applied")
    with pytest.raises(ServerError, match="other content") as refusal:
        server.client.learn(*tiny.batch(3), idempotency_key="once")
    assert refusal.value.status == 422
    assert server.client.model().accepted_version == first.version


def test_versions_that_do_not_exist(server):
    assert server.http.get("/updates/99999").status_code == 404
    assert server.http.post("/predict?min_version=99999", content=GOOD).json()["code"] == "version_not_reached"


def test_classes_are_paged(server):
    first = server.http.get("/classes?limit=3").json()
    rest = server.http.get(f"/classes?offset={first['next_offset']}").json()
    assert [each["label"] for each in first["classes"]] == ["k0", "k1", "k2"]
    assert len(rest["classes"]) == first["total"] - 3 == server.client.model().class_count - 3


def test_concurrent_predictions_get_their_own_answers_while_it_learns(server):
    wrong = []

    def ask(kind):
        for seed in range(15):
            answer = server.client.predict([tiny.png(kind, seed)] * (kind + 1), top_k=kind + 1)
            wrong.extend(each for each in answer.predictions if (each.label, len(each.top)) != (f"k{kind}", kind + 1))

    threads = [threading.Thread(target=ask, args=(kind,)) for kind in range(4)]
    for thread in threads:
        thread.start()
    versions = [server.client.learn(*tiny.batch(number)).version for number in range(10, 20)]
    for thread in threads:
        thread.join()
    assert not wrong
    assert server.client.wait(versions[-1]).status == "applied"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://shop.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "shop.example"},
    ],
)
def test_a_page_of_another_origin_can_neither_teach_nor_read(server, headers):
    assert server.http.post("/learn", files=files([GOOD]), data={"labels": ["a"]}, headers=headers).status_code == 403
    assert server.http.get("/classes", headers=headers).status_code == 403
    assert server.http.get("/classes", headers={"Origin": server.url}).status_code == 200


def test_keys_have_scopes(make_server):
    keys = {scope: f"{scope}-0123456789abcdef" for scope in ("predict", "learn", "admin")}
    server = make_server(
        labels="k0, k1", **{f"{scope}_keys": f"{key},other-{key}" for scope, key in keys.items()}
    ).start()
    routes = [("GET", "/model"), ("GET", "/updates"), ("POST", "/adapter/reset")]

    def statuses(key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return [server.http.request(method, path, headers=headers).status_code for method, path in routes]

    assert statuses(None) == statuses("wrong") == [401, 401, 401]
    assert [statuses(key) for key in keys.values()] == [[200, 403, 403], [200, 200, 403], [200, 200, 202]]
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {keys['learn']}"}) as http:
        typo = http.post("/learn", files=files([GOOD, OTHER]), data={"labels": ["k0", "kl"]}).json()
        assert (typo["errors"][0]["index"], typo["code"]) == (1, "unknown_label")
        assert http.post("/learn", files=files([GOOD]), data={"labels": ["k0"]}).status_code == 202
    assert keys["admin"] not in server.output


@pytest.mark.skipif(os.geteuid() or not accounts.can_tell(), reason="another account needs root, on Linux")
def test_without_keys_another_account_only_predicts(server, program):
    def asked(route, user):
        command = [program("curl"), "--silent", "--noproxy", "*", f"{server.url}{route}"]
        return json.loads(subprocess.check_output(command, user=user, cwd="/"))

    assert [asked("/model", user)["scope"] for user in (None, "nobody")] == ["admin", "predict"]
    assert "--allow-no-keys" in asked("/samples", "nobody")["detail"]


@pytest.mark.skipif(not accounts.can_tell(), reason="needs Linux")
def test_a_connection_that_its_client_has_closed_is_nobodys():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as own:
            assert not accounts.is_anothers(*(ends := (own.getsockname(), own.getpeername())))
        assert accounts.is_anothers(*ends)
