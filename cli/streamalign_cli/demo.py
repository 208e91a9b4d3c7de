"""The demo: a real server learns scikit-learn's digits, five classes and then five more."""

import contextlib
import io
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import httpx
import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from streamalign_cli import terminal
from streamalign_client import Client, ClientError

Labeled = Sequence[tuple[bytes, str]]

_TRAIN, _TEST, _BATCH = 30, 10, 30  # images a class, and a request


def run(port: int) -> None:
    (old_train, old_test), (new_train, new_test) = _digits(range(5)), _digits(range(5, 10))
    with _server(port) as (url, process), Client(url) as client:
        with terminal.Bars() as bars:
            _teach(client, old_train, bars, "Learning 0 to 4")
            before = _accuracy(client, old_test)
            _teach(client, new_train, bars, "Learning 5 to 9")
            old, new = _accuracy(client, old_test), _accuracy(client, new_test)
        terminal.say(f"Accuracy on unseen images, after one pass over {_TRAIN} images a class:")
        rows = [("after digits 0-4", before, None, before), ("after digits 5-9", old, new, (old + new) / 2)]
        terminal.table(
            ["", "digits 0-4", "digits 5-9", "all known"], ([name, *map(terminal.percent, row)] for name, *row in rows)
        )
        terminal.say("No image of 0-4 was sent again while 5-9 were learned.")
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            terminal.say(f"Run in a terminal, the demo keeps serving, with its console at {url}/")
            return
        terminal.say(
            f"The console is at {url}/ and the API at {url}/docs. Ctrl-C stops the server and discards its model."
        )
        with contextlib.suppress(KeyboardInterrupt):
            process.wait()


def _digits(classes: range) -> tuple[Labeled, Labeled]:
    digits, random = load_digits(), np.random.default_rng(0)
    picks = np.array(
        [random.permutation(np.flatnonzero(digits.target == digit))[: _TRAIN + _TEST] for digit in classes]
    )

    def labeled(indexes: Sequence[int]) -> Labeled:
        return [(_png(digits.images[index]), str(digits.target[index])) for index in indexes]

    return labeled(random.permutation(picks[:, :_TRAIN].ravel()).tolist()), labeled(picks[:, _TRAIN:].ravel().tolist())


def _png(ink: "np.typing.NDArray[np.float64]") -> bytes:
    file = io.BytesIO()
    Image.fromarray((255 - np.pad(ink, 2) * 255 / 16).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def _teach(client: Client, samples: Labeled, bars: terminal.Bars, text: str) -> None:
    advance = bars.counter(text, len(samples))
    for start in range(0, len(samples), _BATCH):
        images, labels = zip(*samples[start : start + _BATCH], strict=True)
        advance(client.learn(images, labels, wait=True).samples)


def _accuracy(client: Client, samples: Labeled) -> float:
    answers = client.predict([image for image, _ in samples]).predictions
    return sum(answer.label == label for answer, (_, label) in zip(answers, samples, strict=True)) / len(samples)


@contextlib.contextmanager
def _server(port: int) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            port = 0
    with socket.create_server(("127.0.0.1", port)) as reserved:
        port = reserved.getsockname()[1]
    terminal.say("Starting a server. The first run downloads DINOv2-small (88 MB).")
    # The demo must not pick up the settings, or the Redis, of a real model.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STREAMALIGN_")}
    with tempfile.TemporaryDirectory(prefix="streamalign-demo-") as folder:
        command = [sys.executable, "-m", "streamalign_cli", "serve", "--data-dir", folder, "--port", str(port)]
        with subprocess.Popen(command, env=environment) as process:
            try:
                _await_ready(process, port)
                yield f"http://127.0.0.1:{port}", process
            finally:
                process.terminate()
                process.wait()


def _await_ready(process: "subprocess.Popen[bytes]", port: int) -> None:
    while process.poll() is None:
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success:
                return
        time.sleep(0.2)
    raise ClientError("the server did not start; its message is above")
