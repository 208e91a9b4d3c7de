"""The commands of docs/record.md and docs/forward.md."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from streamalign_cli import receivers
from streamalign_client import ClientError
from tests.support import tiny
from tests.support.processes import COMMAND, command, environment, until
from tests.support.receivers import Mosquitto, webhook

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def server(make_shared_server):
    server = make_shared_server({"method": "memory", "good": ["k0"]}).start()
    server.client.learn(*tiny.batch(0, [0], 64), wait=True)
    return server


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def reject(server, count=2):
    return [each.id for each in server.client.predict([tiny.png(5)] * count, keep=True).predictions]


@contextlib.contextmanager
def forwarding(server, line, log):
    """Ends with kill -9."""
    with log.open("w") as file:
        process = subprocess.Popen([*COMMAND, *shlex.split(line)[1:]], env=environment(url=server.url), stderr=file)
    try:
        until(lambda: "Forwarding" in log.read_text() or process.poll() is not None)
        yield process
    finally:
        process.kill()
        process.wait()


def test_the_page_on_the_record_runs(server, tmp_path):
    (tmp_path / "parts").mkdir()
    for name, image in (("good.png", tiny.png(0, 900, noise=5)), ("bad.png", tiny.png(6))):
        (tmp_path / "parts" / name).write_bytes(image)
    env = environment(url=server.url) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "".join(blocks("record.md"))
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert [line.split(",")[2] for line in (tmp_path / "rejects.csv").read_text().splitlines()[1:]] == ['"bad.png"']
    assert (tmp_path / "part.png").read_bytes()[:4] == b"\x89PNG"
    assert "event: update" in done.stdout
    assert (server.client.predictions(label="scratch").total, server.client.model().samples) == (0, 64)


def test_a_webhook_gets_every_event_through_kills_and_refusals(server, tmp_path):
    log, earlier = tmp_path / "log", reject(server)
    with webhook() as hook:
        line = blocks("forward.md")[0].replace("127.0.0.1:9000", f"me:secret@127.0.0.1:{hook.server_port}")
        with forwarding(server, line, log):
            second = command(*shlex.split(line)[1:], "--url", server.url)
            assert (second.returncode, "another `forward`" in second.stderr) == (1, True)
        ids = reject(server)  # before it has sent its first
        with forwarding(server, line, log):
            until(lambda: len(hook.taken) == 2)
            server.client.change_settings(unknown_rate=0.1, wait=True)
            hook.status = 500
            ids += reject(server)
            until(lambda: "answered 500" in log.read_text())
            assert "secret" not in log.read_text()
        hook.status = 200
        with forwarding(server, line, log):
            until(lambda: len(hook.taken) == 4)
            server.kill()
            server.start()
            ids += reject(server)
            until(lambda: len(hook.taken) == 6)
    assert [message["data"]["id"] for _, message in hook.taken] == ids != earlier
    assert (
        hook.taken[2][0]["Idempotency-Key"]
        == hook.refused[0][0]["Idempotency-Key"]
        != hook.taken[3][0]["Idempotency-Key"]
    )
    assert hook.taken[0][0]["Authorization"].startswith("Basic ")


def test_a_broker_gets_every_event_through_a_restart_and_a_refusal(server, program, tmp_path):
    log = tmp_path / "log"
    with Mosquitto(program("mosquitto"), tmp_path) as broker:
        with forwarding(server, blocks("forward.md")[1].replace("1883", str(broker.port)), log):
            ids = reject(server)
            until(lambda: len(broker.heard) == 2)
            broker.stop()
            ids += reject(server)
            broker.start(access="read")
            until(lambda: "Not authorized" in log.read_text())
            broker.stop()
            broker.start()
            until(lambda: {message["data"]["id"] for _, message in broker.heard} == set(ids))
        assert {topic for topic, _ in broker.heard} == {"plant/line-1/prediction"}


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1883", "mqtt://me:se/cret@127.0.0.1", "mqtt://me:secret@127.0.0.1/a/#", "mqtt://"]
)
def test_a_bad_url_is_refused_and_not_shown(url):
    with pytest.raises(ClientError, match="--mqtt") as refusal:
        receivers.Broker(url)
    assert "me:" not in str(refusal.value)
