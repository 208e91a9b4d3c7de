"""A video of parts through `watch`, the server, `forward` and Mosquitto, with faults: python -m bench.line.chain PARTS

PARTS has train/good, and test/good and test/defect. The video runs once as a file and once as a network stream.
Each time the server and `forward` get kill -9, and the broker is restarted.
"""

import contextlib
import json
import random
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from PIL import Image

from bench.line.common import say, serving
from deploy.checks.common import require
from tests.support.processes import COMMAND, Server, environment, until
from tests.support.receivers import Mosquitto

FRAMES, PATIENCE = 64, 900


def film(paths: list[Path], target: Path) -> None:
    with av.open(target, "w") as video:
        stream = video.add_stream(
            "libx264", rate=1, options={"crf": "12", "preset": "ultrafast", "tune": "zerolatency"}
        )
        stream.width, stream.height = (side // 2 * 2 for side in Image.open(paths[0]).size)
        for path in paths:
            video.mux(stream.encode(av.VideoFrame.from_image(Image.open(path).convert("RGB"))))
        video.mux(stream.encode())


def broadcast(camera: socket.socket, content: bytes) -> None:
    """At about a frame a second, whatever becomes of them."""
    with camera.accept()[0] as connection:
        for start in range(0, len(content), step := len(content) // FRAMES):
            connection.sendall(content[start : start + step])
            time.sleep(1)


@contextlib.contextmanager
def running(server: Server, *arguments: object) -> Iterator[Path]:
    """Gives the file of its output, and ends with kill -9."""
    output = server.folder / f"{arguments[0]}.out"
    with output.open("w") as file:
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment(url=server.url), stdout=file)
    try:
        yield output
    finally:
        process.kill()
        process.wait()


def run(server: Server, broker: Mosquitto, source: str) -> None:
    state, since, before = server.folder / "forwarded", time.time(), len(broker.heard)
    forward = ("forward", "--mqtt", f"mqtt://127.0.0.1:{broker.port}", "--event", "prediction", "--state", state)

    def lines() -> list[dict[str, Any]]:
        return [*map(json.loads, output.read_text().split("\n")[:-1])]

    def heard() -> list[str]:
        return [message["data"]["id"] for _, message in broker.heard[before:]]

    with contextlib.ExitStack() as stack:
        with running(server, *forward):
            until(lambda: state.exists() and state.read_text(), PATIENCE)
            output = stack.enter_context(running(server, "watch", source))
            until(heard, PATIENCE)
            server.kill()
            at_kill = len(lines())
            server.start()
            until(lambda: len(lines()) > at_kill, PATIENCE)
        kept, at_forward = server.client.predictions().total, len(lines())
        with running(server, *forward):
            broker.stop()
            until(lambda: server.client.predictions().total > kept or lines()[-1]["frame"] == FRAMES - 1, PATIENCE)
            at_broker = len(lines())
            broker.start()
            until(lambda: lines()[-1]["frame"] == FRAMES - 1, PATIENCE)
            rejects = [each["id"] for each in lines() if each["verdict"] == "reject"]
            until(lambda: set(rejects) <= set(heard()), PATIENCE)
    page = server.client.predictions(since=since, limit=1000)
    say(
        source=source.partition("://")[0] if "://" in source else "file",
        answered=len(lines()),
        dropped=lines()[-1]["dropped"],
        rejects=len(rejects),
        on_record=page.total,
        messages=len(heard()),
        answered_before_each_fault=[at_kill, at_forward, at_broker],
    )
    require(at_forward < len(lines()), "the video was over before the faults; use a slower machine or more FRAMES")
    require(len(lines()) + lines()[-1]["dropped"] == FRAMES, "frames are missing")
    require([each.id for each in page.predictions] == rejects[::-1] and not page.gaps, "the record differs")
    require(all(server.client.prediction_image(id_)[:2] == b"\xff\xd8" for id_ in rejects), "a picture is missing")


def main(parts: Path) -> None:
    require(mosquitto := shutil.which("mosquitto"), "mosquitto is not on the PATH")
    good, shown = sorted((parts / "train/good").iterdir()), sorted(parts.glob("test/*/*"))
    shown = random.Random(0).sample(shown * (FRAMES // len(shown) + 1), FRAMES)
    with serving({"good": ["good"], "keep": "rejects"}) as server, Mosquitto(mosquitto, server.folder) as broker:
        server.client.learn(good, ["good"] * len(good), wait=True)
        film(shown, server.folder / "line.mp4")
        run(server, broker, str(server.folder / "line.mp4"))
        film(shown, server.folder / "line.ts")
        with socket.create_server(("127.0.0.1", 0)) as camera:
            content = (server.folder / "line.ts").read_bytes()
            threading.Thread(target=broadcast, args=(camera, content), daemon=True).start()
            run(server, broker, f"tcp://127.0.0.1:{camera.getsockname()[1]}")
    print("PASSED")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
