"""A real Label Studio, driven by its SDK, with `streamalign label-studio` as its backend. All of it is on loopback.

Run it with a Python that has label-studio, and give it the `streamalign` command.
"""

import contextlib
import io
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
from label_studio_sdk import LabelStudio
from PIL import Image, ImageDraw

from deploy.checks.common import free_port, require, run, step

CHOICES = """<View><Image name="image" value="$image"/>
<Choices name="kind" toName="image"><Choice value="round"/><Choice value="square"/></Choices></View>"""
BOXES = """<View><Image name="image" value="$image"/>
<RectangleLabels name="flaw" toName="image"><Label value="spot"/></RectangleLabels></View>"""
SPOT = {"x": 40, "y": 40, "width": 15, "height": 15, "rotation": 0, "rectanglelabels": ["spot"]}


def part(kind: str, seed: int, has_spot: bool = False) -> bytes:
    image, shift = Image.new("RGB", (200, 200), "white"), random.Random(seed).uniform(-12, 12)
    draw = ImageDraw.Draw(image)
    (draw.ellipse if kind == "round" else draw.rectangle)(
        (30 + shift, 30, 170, 170 - shift), fill=(90, 90 + seed % 8, 120)
    )
    if has_spot:
        draw.ellipse((80, 80, 110, 110), fill=(20, 20, 26))
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def until(condition: Callable[[], object], what: str, seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(httpx.TransportError):
            if condition():
                return
        require(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.5)


@contextlib.contextmanager
def running(*command: object, health: str, **variables: str) -> Iterator[None]:
    with subprocess.Popen([*map(str, command)], env=os.environ | variables) as process:
        try:
            until(lambda: process.poll() is not None or httpx.get(health).is_success, health)
            require(process.poll() is None, f"{command[0]} ended")
            yield
        finally:
            process.terminate()


class Bench:
    """A project, and the model that it teaches."""

    def __init__(self, studio: str, token: str, server: str, command: str, name: str, config: str) -> None:
        self.sdk, self._model = LabelStudio(base_url=studio, api_key=token), f"{server}/models/{name}"
        self.project, self._port = self.sdk.projects.create(title=name, label_config=config).id, free_port()
        self._import, self._token = f"{studio}/api/projects/{self.project}/import?return_task_ids=true", token
        flags = ["--project", self.project, "--studio-url", studio, "--port", self._port, "--url", server]
        self._command = [command, "label-studio", *flags, "--model", name]

    def backend(self) -> contextlib.AbstractContextManager[None]:
        return running(*self._command, health=f"http://127.0.0.1:{self._port}/health", LABEL_STUDIO_API_KEY=self._token)

    def connect(self) -> None:
        backend = self.sdk.ml.create(project=self.project, url=f"http://127.0.0.1:{self._port}", title="StreamAlign")
        require(backend.state == "CO", f"the backend's state is {backend.state}")

    def upload(self, content: bytes) -> int:
        headers, files = {"Authorization": f"Token {self._token}"}, {"file": ("part.png", content)}
        return int(httpx.post(self._import, files=files, headers=headers, timeout=60).json()["task_ids"][0])

    def review(self, content: bytes) -> int:
        """Has the server hold an image, and imports its queue."""
        httpx.post(f"{self._model}/predict?keep=true", content=content, timeout=60).raise_for_status()
        with tempfile.NamedTemporaryFile() as file:
            run(self._command[0], "review", "--tasks", file.name, *self._command[-4:])
            tasks = json.load(file)
        return int(self.sdk.projects.import_tasks(self.project, request=tasks, return_task_ids=True).task_ids[0])

    def queue(self) -> list[object]:
        return list(httpx.get(f"{self._model}/review", timeout=60).json()["groups"])

    def predicted(self, task: int) -> list[dict[str, object]]:
        self.sdk.actions.create(
            id="retrieve_tasks_predictions", project=self.project, selected_items={"all": False, "included": [task]}
        )
        (prediction,) = self.sdk.predictions.list(task=task)
        require(0 < prediction.score <= 1, "the prediction has no score")
        return [each["value"] for each in prediction.result]

    def expect(self, **counts: int) -> None:
        def classes() -> dict[str, int]:
            found = httpx.get(f"{self._model}/classes").json()["classes"]
            return {each["label"]: each["samples"] for each in found if each["samples"]}

        until(lambda: classes() == counts, f"the classes {counts}")

    def samples(self) -> list[dict[str, object]]:
        return list(httpx.get(f"{self._model}/samples").json()["samples"])


def choice(kind: str) -> list[dict[str, object]]:
    return [{"from_name": "kind", "to_name": "image", "type": "choices", "value": {"choices": [kind]}}]


def classify(bench: Bench) -> None:
    kinds = ["round", "square"] * 3
    tasks, annotations = [bench.upload(part(kind, seed)) for seed, kind in enumerate(kinds)], bench.sdk.annotations
    annotations.create(tasks[0], result=choice("round"))
    with bench.backend():
        with step("Connect the backend, which learns what was annotated before"):
            bench.connect()
            bench.expect(round=1)
        with step("Teach, correct and take back"):
            made = [
                annotations.create(task, result=choice(kind)) for task, kind in zip(tasks[1:], kinds[1:], strict=True)
            ]
            bench.expect(round=3, square=3)
            for kind, counts in (("round", {"round": 4, "square": 2}), ("square", {"round": 3, "square": 3})):
                annotations.update(made[0].id, result=choice(kind))
                bench.expect(**counts)
            annotations.delete(made[1].id)
            bench.expect(round=2, square=3)
            annotations.create(tasks[2], result=choice("round"))
            bench.expect(round=3, square=3)
        with step("Pre-label"):
            require(bench.predicted(bench.upload(part("square", 50))) == [{"choices": ["square"]}], "a wrong choice")
        with step("Label review's queue"):
            annotations.create(bench.review(part("round", 60)), result=choice("round"))
            bench.expect(round=4, square=3)
            require(not bench.queue(), "the image is still up for review")
    with step("Catch up with a task that was deleted while the backend was down"):
        bench.sdk.tasks.delete(tasks[5])
        with bench.backend():
            bench.expect(round=4, square=2)


def inspect(bench: Bench) -> None:
    for seed in range(24):
        bench.sdk.annotations.create(bench.upload(part("round", seed)), result=[])
    with bench.backend(), step("Inspect: an empty annotation is a good part, a box is a mark, and a region a box"):
        bench.connect()
        result = [{"from_name": "flaw", "to_name": "image", "type": "rectanglelabels", "value": SPOT}]
        bench.sdk.annotations.create(bench.upload(part("round", 30, has_spot=True)), result=result)
        bench.expect(good=24, spot=1)
        require(bench.samples()[0]["marks"], "the box is no mark")
        box, *_ = bench.predicted(bench.upload(part("round", 31, has_spot=True)))
        for start, length in ((box["x"], box["width"]), (box["y"], box["height"])):
            require(25 < start < 47 < start + length < 70, f"{box} is not around the spot")
        held = bench.sdk.annotations.create(bench.review(part("round", 32, has_spot=True)), result=result)
        bench.expect(good=24, spot=2)
        require(bench.samples()[0]["marks"], "the box on a task from review is no mark")
        bench.sdk.annotations.update(held.id, result=[])
        bench.expect(good=25, spot=1)


def main(command: str) -> None:
    token, ports = secrets.token_hex(20), (free_port(), free_port())
    studio, server = (f"http://127.0.0.1:{port}" for port in ports)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.environ["XDG_STATE_HOME"] = folder
        with step("Start Label Studio and a server"):
            flags = ["--internal-host", "127.0.0.1", "--port", ports[0], "--data-dir", f"{folder}/studio"]
            user = ["--username", "check@example.com", "--password", token, "--user-token", token]
            start = [Path(sys.executable).with_name("label-studio"), "start", "--no-browser", *flags, *user]
            offline = {
                "COLLECT_ANALYTICS": "0",
                "LATEST_VERSION_CHECK": "0",
                "SENTRY_DSN": "",
                "FRONTEND_SENTRY_DSN": "",
            }
            local = {"ML_BLOCK_LOCAL_IP": "0", "SSRF_PROTECTION_ENABLED": "0", "LOG_LEVEL": "ERROR"}
            stack.enter_context(
                running(*start, "--enable-legacy-api-token", health=f"{studio}/health", **offline, **local)
            )
            serve = [command, "serve", "--port", ports[1], "--data-dir", f"{folder}/data"]
            stack.enter_context(running(*serve, health=f"{server}/readyz"))
        run(command, "models", "create", "shapes", "--url", server)
        classify(Bench(studio, token, server, command, "shapes", CHOICES))
        run(command, "models", "create", "parts", "--good", "good", "--url", server)
        inspect(Bench(studio, token, server, command, "parts", BOXES))
    print("PASSED")


if __name__ == "__main__":
    main(sys.argv[1])
