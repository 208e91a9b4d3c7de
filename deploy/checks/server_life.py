"""One life of a server, from its start to SIGTERM. Prints what the server knew, as JSON.

This runs inside the installation under test, and imports nothing from the repository.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from streamalign_client import Client

_CLASSES, _TAUGHT, _UNSEEN = 4, 16, 8  # the last two are images a class
_START_SECONDS, _STOP_SECONDS = 600, 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teach", action="store_true")
    parser.add_argument("--health", help="a shell command that must succeed only while the server is ready")
    parser.add_argument("server", nargs="+", help="the command that starts the server")
    options = parser.parse_args()
    url = f"http://127.0.0.1:{os.environ['STREAMALIGN_PORT']}"

    def is_healthy() -> bool | None:
        return (
            subprocess.run(options.health, shell=True, capture_output=True).returncode == 0 if options.health else None
        )

    health = [is_healthy()]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(options.server, stdout=sys.stderr) as server:
        try:
            _await_ready(server, url)
            health.append(is_healthy())
            _write_digits(Path(folder))
            if options.teach:
                subprocess.run(
                    [options.server[0], "learn", f"{folder}/taught", "--url", url], stdout=sys.stderr, check=True
                )
            report = _examine(url, sorted(Path(folder).glob("unseen/*/*.png")))
            server.terminate()
            report["exit_status"] = server.wait(_STOP_SECONDS)
        finally:
            server.kill()
    packages = {each.name: each.version for each in importlib.metadata.distributions()}
    print(json.dumps(report | {"health": health, "user": os.getuid(), "packages": packages}))


def _await_ready(server: "subprocess.Popen[bytes]", url: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(f"{url}/readyz", timeout=5).close()
            return
        except OSError:
            time.sleep(0.5)
    raise SystemExit("the server did not become ready")


def _write_digits(folder: Path) -> None:
    """Scanned handwriting, which scikit-learn carries."""
    digits = load_digits()
    for digit in range(_CLASSES):
        for number, ink in enumerate(digits.images[digits.target == digit][: _TAUGHT + _UNSEEN]):
            path = folder / ("taught" if number < _TAUGHT else "unseen") / str(digit) / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 - np.pad(ink, 2) * 255 / 16).astype(np.uint8)).save(path)


def _examine(url: str, unseen: list[Path]) -> dict[str, Any]:
    with Client(url, key=os.environ["STREAMALIGN_KEY"]) as client, urllib.request.urlopen(url) as page:
        model, answers = client.model(), client.predict([path.read_bytes() for path in unseen]).predictions
        return {
            "model": [model.model_id, model.version, model.samples],
            "classes": {each.label: each.samples for each in client.classes()},
            "expected_classes": {str(digit): _TAUGHT for digit in range(_CLASSES)},
            "answers": [answer.label for answer in answers],
            "truth": [path.parent.name for path in unseen],
            "problems": model.problems,
            "has_console": b"<title>StreamAlign" in page.read(),
        }


if __name__ == "__main__":
    main()
