"""The main job: serve, learn, predict and stop, then start again on the same data and give the same answers."""

import json
import operator
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from deploy.checks.common import free_port, require, step

SERVER_LIFE = Path(__file__).with_name("server_life.py")
_LEAST_ACCURACY = 0.85  # chance is 0.25


def variables() -> dict[str, str]:
    key = secrets.token_hex(24)
    return {"STREAMALIGN_ADMIN_KEYS": key, "STREAMALIGN_KEY": key, "STREAMALIGN_PORT": str(free_port())}


def check(live: Callable[[list[str]], str]) -> list[dict[str, Any]]:
    """`live` runs `SERVER_LIFE` with these flags in the installation, and returns what it prints."""
    with step("Serve, learn, predict and stop"):
        first = json.loads(live(["--teach"]))
    with step("Start again on the same data, predict and stop"):
        second = json.loads(live([]))
    for life in (first, second):
        require(life["classes"] == life["expected_classes"], f"the model's classes are {life['classes']}")
        require(not life["problems"], f"the server reports {life['problems']}")
        require(life["has_console"], "the console is missing")
        require(life["exit_status"] == 0, f"SIGTERM ended the server with status {life['exit_status']}")
    for name in ("model", "answers"):
        require(first[name] == second[name], f"the restart changed the {name} from {first[name]} to {second[name]}")
    right, asked = sum(map(operator.eq, first["answers"], first["truth"])), len(first["truth"])
    require(right >= _LEAST_ACCURACY * asked, f"only {right} of {asked} unseen images are right")
    packages = first["packages"]
    print(
        f"{right} of {asked} unseen images are right, before the restart and after it, with torch {packages['torch']}. "
        f"Of {len(packages)} packages, {sum(name.startswith('nvidia') for name in packages)} are NVIDIA's."
    )
    return [first, second]
