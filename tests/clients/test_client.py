import asyncio
import gc
import http.server
import inspect
import threading
import traceback
import tracemalloc

import pytest

from streamalign_client import AsyncClient, Client, ClientError, ServerError, UnreachableError
from tests.support import tiny
from tests.support.processes import free_port


@pytest.fixture(scope="module")
def server(make_shared_server):
    return make_shared_server({"method": "memory"}).start()


@pytest.fixture
def proxy():
    """Gives the statuses in its list `replies`, and notes each request's headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            stub.requests.append(self.headers)
            self.send_response(stub.replies.pop(0))
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as stub:
        stub.requests, stub.replies = [], []
        threading.Thread(target=stub.serve_forever, args=(0.01,)).start()
        yield stub
        stub.shutdown()


def test_both_clients_have_every_method():
    blocking, awaited = ({name for name in dir(kind) if not name.startswith("_")} for kind in (Client, AsyncClient))
    assert blocking == awaited
    assert all(inspect.iscoroutinefunction(getattr(AsyncClient, name)) for name in awaited - {"events"})


def test_the_asynchronous_client_gets_the_answers_of_the_other(server, tmp_path):
    images = [tiny.png(kind, 900) for kind in range(4)]

    async def work():
        async with AsyncClient(server.url) as client:
            assert (await client.learn(*tiny.batch(0), wait=True)).status == "applied"
            with pytest.raises(ServerError, match="absent"):
                await client.delete("absent", wait=True)
            await client.snapshot("kept", wait=True)
            await client.export("kept", tmp_path / "kept")
            server.client.model()  # the blocking client works inside an event loop too
            return await asyncio.gather(*(client.predict([image]) for image in images))

    labels = [answer.predictions[0].label for answer in asyncio.run(work())]
    assert labels == [each.label for each in server.client.predict(images).predictions] == ["k0", "k1", "k2", "k3"]
    assert [(path.name, path.stat().st_mode & 0o077) for path in tmp_path.iterdir()] == [("kept", 0)]


def test_images_that_were_sent_are_freed_without_the_collector(server):
    image = tiny.png(0) + bytes(1 << 20)
    gc.disable()
    tracemalloc.start()
    try:
        for number in range(8):
            server.client.predict([image + bytes(number + 1)])
        assert tracemalloc.get_traced_memory()[0] < 3 * len(image)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_retry_leaves_the_event_loop_free_and_can_be_cancelled():
    async def work():
        async with AsyncClient(f"http://127.0.0.1:{free_port()}", retry_seconds=20) as client:
            await asyncio.wait_for(client.model(), 0.3)

    with pytest.raises(TimeoutError):
        asyncio.run(work())


def test_a_change_is_retried_under_one_key_until_it_is_refused(proxy):
    proxy.replies = [503, 429, 403]
    with Client(f"http://127.0.0.1:{proxy.server_port}") as client, pytest.raises(ServerError, match="403"):
        client.reset_adapter()
    assert (len(proxy.requests), len({each["Idempotency-Key"] for each in proxy.requests})) == (3, 1)


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("http://me:SECRET@127.0.0.1:{stub}", ServerError),
        ("http://me:x@SECRET@127.0.0.1:{closed}", UnreachableError),
        ("http://me:SECRET/SECRET@127.0.0.1:{closed}", ClientError),
        ("http://me:SECRET#SECRET@127.0.0.1:{closed}", ClientError),
        ("me:SECRET@127.0.0.1:{closed}", ClientError),
    ],
)
def test_no_error_shows_a_password(proxy, url, error):
    proxy.replies, url = [401], url.format(stub=proxy.server_port, closed=free_port())
    with pytest.raises(error, match=r"127\.0\.0\.1") as raised, Client(url, retry_seconds=0) as client:
        client.reset_adapter()
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))
    assert all(each["Authorization"].startswith("Basic") for each in proxy.requests)
