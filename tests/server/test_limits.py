"""No one request takes the server down, in one process or with workers."""

import asyncio
import base64
import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import psutil
import pytest

from streamalign.errors import ConfigError
from streamalign.images import Framing
from streamalign_server import workers
from streamalign_server.api import budgets
from streamalign_server.api.app import create_app
from streamalign_server.main import listen
from streamalign_server.settings import ServerSettings
from tests.support import tiny
from tests.support.hostile import blank_png, leaving
from tests.support.processes import is_gone, until

MIB = 1 << 20


@pytest.fixture(scope="module", params=[0, 2], ids=["one process", "workers"])
def server(request, make_shared_server):
    limits = {"max_body_bytes": 400 * MIB, "stall_seconds": 2, "max_queued_predictions": 300}
    server = make_shared_server(workers=request.param, forked=False, **limits).start()
    server.client.learn(*tiny.batch(0), wait=True)
    server.client.predict([tiny.png(0)])
    return server


@contextlib.contextmanager
def limited(server, kind, limit):
    processes = server.workers() or [psutil.Process(server.process.pid)]
    before = [each.rlimit(kind) for each in processes]
    for each, (_, hard) in zip(processes, before, strict=True):
        each.rlimit(kind, (limit(each), hard))
    try:
        yield
    finally:
        for each, old in zip(processes, before, strict=True):
            each.rlimit(kind, old)


def with_room(server, room):
    return limited(server, psutil.RLIMIT_AS, lambda process: process.memory_info().vms + room)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict", lambda: b'{"images":[' + b"0," * 6_000_000 + b"0]}"),
        ("/learn", lambda: b'{"images":[' + b"0," * 500_000 + b"0]}"),
        ("/learn", lambda: b"{" + b"".join(b'"%d":0,' % at for at in range(500_000)) + b'"images":[]}'),
        ("/feedback", lambda: b'{"ids":[' + b"0," * 2_000_000 + b"0]}"),
    ],
)
def test_a_flood_of_json_values_is_refused_in_little_memory(server, path, body):
    with with_room(server, 400 * MIB):
        response = server.http.post(path, content=body(), headers={"Content-Type": "application/json"})
    assert (response.status_code in (413, 422), len(response.content) < 5000) == (True, True), response.text[:300]


def test_huge_images_hold_up_no_small_one_and_end_with_their_client(server):
    def too_many():
        return server.http.post("/predict", files=[("images", b"x")] * 100).status_code == 429

    def busy_seconds():
        return sum(each.cpu_times().user for each in (psutil.Process(server.process.pid), *server.workers()))

    before = busy_seconds()
    with with_room(server, 1500 * MIB):
        with leaving(server.port, [blank_png(8900)] * 256):
            until(lambda: busy_seconds() > before + 1.5)
            assert server.client.predict([tiny.png(1)]).predictions[0].label == "k1"
            assert too_many()  # whichever worker is asked
        until(lambda: not too_many(), 30)  # all 256 would take minutes


def test_running_out_of_memory_is_not_the_files_fault():
    """In this process, since a server's heap may have room left under any cap."""
    how, settings = Framing(32), ServerSettings()
    with (
        tempfile.TemporaryFile(buffering=0) as memory,
        mock.patch("PIL.ImageFile.ImageFile.load", side_effect=MemoryError),
    ):
        memory.write(bytes(budgets.size(1)))
        front = create_app(settings, mock.AsyncMock(return_value=how), budgets.Budgets(memory.fileno()), 1)

        async def ask():
            async with httpx.AsyncClient(transport=httpx.ASGITransport(front), base_url="http://localhost") as client:
                return await client.post("/predict", content=tiny.png(0))

        response = asyncio.run(ask())
    assert (response.status_code, response.json()["code"]) == (503, "out_of_memory")


def test_a_stalled_upload_is_ended_though_it_trickles(server):
    with socket.create_connection(("127.0.0.1", server.port)) as upload:
        upload.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n" + bytes(5 * MIB))
        upload.settimeout(0.2)

        def answer():
            with contextlib.suppress(TimeoutError):
                return upload.recv(100)
            upload.sendall(b"x")
            return None

        assert until(answer, 20).startswith(b"HTTP/1.1 408")


def test_a_connection_without_whole_headers_is_closed(server):
    whole, address = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", ("127.0.0.1", server.port)
    with contextlib.ExitStack() as stack:
        silent, trickling, used = (stack.enter_context(socket.create_connection(address, 60)) for _ in range(3))
        trickling.sendall(whole[:-2] + b"Slow: ")
        used.sendall(whole)
        assert used.recv(12) == b"HTTP/1.1 200"
        used.sendall(whole[:-2] + b"Slow: ")

        def is_closed(connection):
            try:
                connection.sendall(b"x")
            except ConnectionError:
                return True

        until(lambda: [is_closed(trickling), is_closed(used)] == [True, True], 30)
        assert silent.recv(1) == b""


def test_many_large_files_need_no_descriptor_each(server):
    photo = tiny.png(2) + bytes(MIB)
    with limited(server, psutil.RLIMIT_NOFILE, lambda process: process.num_fds() + 20):
        assert [each.label for each in server.client.predict([photo] * 64).predictions] == ["k2"] * 64


def test_base64_may_be_unpadded_or_url_safe(server):
    image = tiny.png(3) + bytes((1 - len(tiny.png(3))) % 3)
    forms = [base64.b64encode(image).decode(), base64.urlsafe_b64encode(image).decode().rstrip("=")]
    first, second = server.http.post("/predict", json={"images": forms}).json()["predictions"]
    assert (first["label"], second["label"]) == ("k3", "k3")


def test_a_model_that_is_made_anew_gets_its_own_region_and_a_dark_frame_a_warning(server):
    both = tiny.encoded(np.hstack([tiny.pixels(0, 0), tiny.pixels(1, 0)]))
    for region, expected in (([0, 0, 0.5, 1], "k0"), ([0.5, 0, 1, 1], "k1")):
        server.client.create_model("cut", {"method": "memory", "region": region})
        files = [("images", tiny.encoded(np.hstack([tiny.pixels(kind, 1)] * 2))) for kind in (0, 1)]
        server.http.post("/models/cut/learn?wait=true", files=files, data={"labels": ["k0", "k1"]})
        assert server.http.post("/models/cut/predict", content=both).json()["predictions"][0]["label"] == expected
        server.client.delete_model("cut")
    assert "white_level" in server.client.predict([tiny.encoded(np.full((8, 8), 900, np.uint16))]).warnings[0]


def test_workers_have_no_torch_count_as_one_are_replaced_and_go_with_the_server(make_server):
    server = make_server(workers=2, forked=False).start()
    version = server.client.learn(*tiny.batch(0)).version
    first, second = until(lambda: len(found := server.workers()) == 2 and found)
    with contextlib.ExitStack() as stack:
        second.suspend()  # a worker that is slow to wake still gets its share of a burst
        burst = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(40)]
        head = f"POST /predict?min_version={version} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(tiny.png(0))}"
        for each in burst:
            each.sendall(f"{head}\r\n\r\n".encode() + tiny.png(0))
        until(lambda: len(first.net_connections("tcp")) > 4)
        second.resume()
        assert {each.recv(12) for each in burst} == {b"HTTP/1.1 200"}
        assert min(len(each.net_connections("tcp")) for each in (first, second)) > 4
    counted = 'streamalign_requests_total{model="default",route="/predict",status="200"} 40.0'
    until(lambda: counted in server.http.get("/metrics").text)
    with pytest.raises(ConfigError, match="cannot listen"):
        listen(ServerSettings(port=server.port))
    assert "torch" not in Path(f"/proc/{first.pid}/maps").read_text()
    server.http.get("/healthz", headers={"Connection": "close"})
    first.kill()
    second.suspend()
    for _ in range(12):  # each on a new connection, so some wait for the stopped one's successor
        reply = server.http.post("/predict", content=tiny.png(1), headers={"Connection": "close"})
        assert reply.status_code == 200
    until(lambda: is_gone(second) and len(server.workers()) == 2)
    assert server.client.predict([tiny.png(1)]).predictions[0].label == "k1"
    server.kill()
    until(lambda: all(map(is_gone, server.descendants)))


def test_a_worker_that_is_still_importing_ends_with_its_server(tmp_path):
    (tmp_path / "slow.py").write_text("import time; print(flush=True); time.sleep(600)")
    command, pipe = [sys.executable, "-c", workers._START, "slow"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=tmp_path) as worker:
        worker.stdout.readline()
        worker.stdin.close()
        assert worker.wait(60) == 1


@pytest.mark.parametrize("count", [0, 1])
def test_sigterm_answers_a_request_that_waits(make_server, redis_server, count):
    server = make_server(role="api", redis_url=redis_server.url, workers=count, forked=False).launch().wait("/healthz")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            server.http.post, "/learn?wait=true", files=[("images", tiny.png(0))], data={"labels": "k0"}
        )
        until(lambda: redis_server.client.xlen("streamalign:default:log"))
        assert server.stop(signal.SIGTERM) == 0
    assert (waiting.result().status_code, waiting.result().json()["version"]) == (202, 1)
